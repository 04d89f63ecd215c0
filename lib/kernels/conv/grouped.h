// Grouped convolution of channels-last images, for groups too narrow to fill the tile of a matrix product.
// Windows are three taps wide, without dilation across, at a horizontal stride of 1 or 2.
#pragma once

#include <cstdint>

#include "kernels/gemm/gemm.h"
#include "kernels/target.h"
#include "kernels/window.h"

namespace graphweld::kernels {

struct Groups {
  int64_t count = 0;
  int64_t channels = 0;  // These two are of one group.
  int64_t filters = 0;
};

struct GroupedKernels {
  bool (*fits)(const Window& window, const Groups& groups);

  // `filter` is [filter][channel of its group][tap], as ONNX has it.
  int64_t (*packed_size)(const Window& window, const Groups& groups);
  void (*pack)(const float* filter, const Window& window, const Groups& groups, float* packed);

  // One image. How it is cut into bands changes no bit of the result.
  void (*convolve)(const WindowedImages& image, const Groups& groups, const float* packed,
                   const GemmEpilogue& epilogue);
};

const GroupedKernels& GroupedKernelsFor(Target target);

}  // namespace graphweld::kernels
