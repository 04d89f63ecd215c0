// A value at run time.
#pragma once

#include <utility>
#include <vector>

#include "support/tensor.h"

namespace graphweld {

// A tensor, a sequence of tensors, or nothing. An optional is its content, or nothing when it is empty.
struct Datum {
  Datum() = default;
  Datum(Tensor value) : tensor(std::move(value)) {}
  static Datum Sequence(std::vector<Tensor> tensors) {
    Datum datum;
    datum.is_sequence = true;
    datum.sequence = std::move(tensors);
    return datum;
  }
  explicit operator bool() const { return is_sequence || tensor; }

  Tensor tensor;
  std::vector<Tensor> sequence;
  bool is_sequence = false;
  Tensor keys;  // Only in a sequence of maps. All have these keys, and each tensor holds the values of one.
};

}  // namespace graphweld
