// The constant operand of a product, in the type in which the model stores it.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "executor/lower/lowering.h"

namespace graphweld {

struct Weights {
  // Empty unless the value is a constant, or only widens one (see prepare/stored_weights.h).
  static Weights Of(const Value& value);

  explicit operator bool() const { return static_cast<bool>(data); }

  // These weights with their elements moved about by `step`, which runs only if they have to be packed.
  // `name` tells this rearrangement from any other of the same data.
  Weights Rearranged(const std::string& name, std::function<Tensor(const Tensor&)> step) const;
  // The positions [first, first + count) along one axis of a matrix without scales. Packing them reads no
  // more of the file.
  Weights Strip(int axis, int64_t first, int64_t count) const;
  // The data after its rearrangements, aligned for its type.
  Tensor Arranged() const;

  // Lowering::PackWeights for these weights. `pack` is given Arranged(), and the file's pages are released
  // after it.
  const std::byte* Pack(Lowering& lowering, const std::string& layout, int64_t bytes,
                        const std::function<void(const Tensor& arranged, std::byte* packed)>& pack) const;

  Tensor data;
  // Each optional: one element, one for each column, or [block][column] for blocks of `block_size` rows.
  Tensor scales, zero_points;
  int64_t block_size = 0;
  bool parameters_by_column = false;  // They are [column][block] instead, and their rows may be padded.
  int32_t default_zero_point = 0;     // Where `zero_points` is left out.

  std::string arrangement;
  std::function<Tensor(const Tensor&)> arrange;
  bool arranges_unaligned = false;  // `arrange` takes the data wherever it lies.
};

}  // namespace graphweld
