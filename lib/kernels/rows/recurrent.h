// One time step of a recurrent cell for one sequence, after its matrix products, with ONNX's default
// activations and order of gates. Each gate is `size` floats.
#pragma once

#include <cstdint>

#include "kernels/target.h"

namespace graphweld::kernels {

struct RecurrentKernels {
  // From the sums of the gates i, o, f, c: cell = sigmoid(f) cell + sigmoid(i) tanh(c), and
  // hidden = sigmoid(o) tanh(cell).
  void (*lstm)(const float* gates, int64_t size, float* cell, float* hidden);

  // out = sigmoid(reset) * in + addend. `addend` is optional.
  void (*gru_reset)(const float* reset, const float* in, const float* addend, int64_t size, float* out);

  // hidden = (1 - z) tanh(candidate) + z hidden, for z = sigmoid(update).
  void (*gru_update)(const float* update, const float* candidate, int64_t size, float* hidden);
};

const RecurrentKernels& RecurrentKernelsFor(Target target);

}  // namespace graphweld::kernels
