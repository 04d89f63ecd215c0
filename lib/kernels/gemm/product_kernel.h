// The descriptor of a matrix product kernel: the types that it takes, its tile, how it packs its operands,
// and what it fuses. The executor's MatrixProduct drives every kernel through this alone; see "Adding a
// precision" in docs/executor.md.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kernels/gemm/gemm.h"
#include "kernels/target.h"
#include "support/element_type.h"

namespace graphweld::kernels {

// B as it is stored. Element (k, j) has the index first + k * depth_stride + j * column_stride in `data`, and
// stands for scale * (element - its zero point) * its entry of `scales`.
struct WeightMatrix {
  const void* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t depth_stride = 0;
  int64_t column_stride = 1;
  float scale = 1;
  ElementType type = ElementType::kFloat32;
  int64_t first = 0;  // Not folded into `data`, since an element may be less than a byte.

  // Each optional, and [block][column]. A block is `block_size` rows, or all of them if that is 0.
  const float* scales = nullptr;
  const int32_t* zero_points = nullptr;
  int64_t block_size = 0;

  template <typename Element>
  const Element* Column(int64_t column) const {
    return static_cast<const Element*>(data) + first + column * column_stride;
  }
};

// All that is known about a product when its kernel is chosen. The number of threads is left out, since
// kernels may round differently.
struct ProductShape {
  int64_t rows = 0;  // The sizes of one matrix product, of which there are `groups` or `batches`.
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t groups = 1;            // Of a convolution; each has weights of its own.
  int64_t batches = 1;           // Constant weights are the same for all.
  std::optional<Window> window;  // Of a convolution.
  bool has_prologue = false;
  bool recurrent = false;  // It runs once for each time step, in blocks of a few rows.

  ElementType left = ElementType::kFloat32;
  ElementType weights = ElementType::kFloat32;
  ElementType result = ElementType::kFloat32;
  bool constant_weights = false;
  bool scaled = false;  // The weights come with `scales`.
  int64_t block_size = 0;
  bool may_round_left = false;  // A float A may be rounded to eight bits, with a scale for each 32 elements.
  // A half type that holds a sample of float32 weights exactly, and so is likely to hold them all.
  ElementType half_of_weights = ElementType::kUnknown;
};

enum class Fit {
  kUnfit,
  kAlternative,  // Taken only if tuning finds it faster.
  kBaseline,     // Right for any size, and takes the weights that another kernel refuses.
  kPreferred,    // Expected to beat the baseline.
};

// The members of GemmEpilogue, as bits.
using EpilogueParts = unsigned;
inline constexpr EpilogueParts kFusesBias = 1, kFusesResidual = 2, kFusesActivation = 4, kFusesRescaling = 8,
                               kFusesGate = 16, kFusesAddend = 32, kWholeEpilogue = 63;

class ElementTypes {
 public:
  constexpr ElementTypes(ElementType type) : ElementTypes({type}) {}  // NOLINT(*-explicit-*)
  constexpr ElementTypes(std::initializer_list<ElementType> types) {
    for (const ElementType type : types) bits_ |= uint64_t{1} << static_cast<int>(type);
  }
  constexpr bool Contains(ElementType type) const { return (bits_ >> static_cast<int>(type) & 1) != 0; }

 private:
  uint64_t bits_ = 0;
};

// Packed operands are aligned to 64 bytes, and their memory has any contents before.
struct ProductKernel {
  std::string_view name;  // Tuning files refer to it.
  ElementTypes left;
  ElementTypes weights;
  ElementTypes result;

  // The register tile. Blocks of C begin at a multiple of its width, and are best cut at multiples of its
  // height.
  int64_t tile_rows;
  int64_t panel_width;

  EpilogueParts fuses = 0;
  bool takes_blocking = false;  // Whether it reads Gemm::blocking.

  // Asked about products of its types. Null makes it the baseline of them all.
  Fit (*fit)(const ProductShape& shape) = nullptr;

  int64_t (*packed_bytes)(
      const ProductShape& shape);  // Of one B. Reads nothing of the shape but what concerns B.
  bool (*pack)(const WeightMatrix& b, void* packed);  // False refuses these weights.

  // Null if `multiply` reads A where it lies, and so follows windows and applies the prologue itself.
  // Otherwise the driver does both, and gives `pack_rows` a plain matrix in `gemm.a`. Tiles of packed rows
  // follow one another: the tile that begins with row r is at packed_rows_bytes(r, depth).
  int64_t (*packed_rows_bytes)(int64_t rows, int64_t depth) = nullptr;
  void (*pack_rows)(const Gemm& gemm, int64_t rows, void* packed) = nullptr;
  // Optional: packs the windows of a convolution from output pixel `first` on, in place of the driver's
  // unfolding and `pack_rows`.
  void (*pack_windows)(const Gemm& gemm, int64_t first, int64_t rows, void* packed) = nullptr;

  // Computes `block` of C and writes nothing else. How C is cut into blocks changes no bit of it. With
  // `pack_rows`, `gemm.a` is the packed rows and the block begins at row 0.
  void (*multiply)(const Gemm& gemm, const OutputBlock& block);

  Fit FitFor(const ProductShape& shape) const;  // kUnfit for other types.
};

// The target's kernels that can compute the product, the best fit first.
std::vector<const ProductKernel*> ProductKernelsFor(Target target, const ProductShape& shape);

// The kernels of each source file. product_kernel.cc lists these functions.
std::span<const ProductKernel> FloatKernelsFor(Target target);  // "plain" is the first.
std::span<const ProductKernel> PairedKernelsFor(Target target);
std::span<const ProductKernel> HalfKernelsFor(Target target);
std::span<const ProductKernel> BlockedFloatKernelsFor(Target target);
std::span<const ProductKernel> BlockedIntegerKernelsFor(Target target);
std::span<const ProductKernel> IntegerKernelsFor(Target target);

}  // namespace graphweld::kernels
