// A convolution on the paired GEMM, which reads its left operand packed: the windows are unfolded, or the
// input scaled, a tile of rows at a time on their way there.
#pragma once

#include <cstdint>
#include <optional>

#include "executor/conv/layer.h"
#include "kernels/image.h"
#include "kernels/paired_gemm.h"

namespace graphweld {

class PairedProduct {
 public:
  // The floats of packed weights if the target, the sizes and tuning speak for pairing; otherwise 0.
  static int64_t Choose(Lowering& lowering, const LayerShape& shape);
  // Nothing when the weights do not suit it.
  static std::optional<PairedProduct> Make(Lowering& lowering, const kernels::StridedMatrix& weights,
                                           float* packed);

  // Like GemmKernels::convolve, but for `gemm.b`.
  void Convolve(const kernels::Gemm& gemm, const kernels::Window& window, const kernels::OutputBlock& block,
                int worker) const;

 private:
  PairedProduct(Lowering& lowering, const kernels::PairedMatrix& weights);
  void PackTile(const kernels::Gemm& gemm, const kernels::Window& window, int64_t row, int64_t rows,
                float* tile, float* packed) const;

  const kernels::PairedGemmKernels* kernels_;
  const kernels::ImageKernels* images_;
  kernels::PairedMatrix weights_;
  int64_t most_rows_;  // That are packed at once.
  Scratch scratch_;    // Those rows, then one tile before packing.
};

}  // namespace graphweld
