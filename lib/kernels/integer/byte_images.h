// Channels-last images of one-byte codes, and where their windows' results go.
#pragma once

#include <cstdint>

#include "kernels/integer/quantization.h"
#include "kernels/window.h"

namespace graphweld::kernels {

// As WindowedImages. A kernel computes an OutputBlock of them, whose rows are output rows, counted through
// all images, and whose columns are channels.
struct ByteImages {
  Window window;
  const uint8_t* input = nullptr;
  int64_t input_stride = 0;
  Quantization quantization;  // Of the input.
  void* output = nullptr;
  int64_t output_stride = 0;

  const uint8_t* InputImage(int64_t image) const {
    return input + image * window.InputPixels() * input_stride;
  }
};

}  // namespace graphweld::kernels
