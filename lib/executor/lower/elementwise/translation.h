// What each elementwise operator is in instructions.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "executor/lower/elementwise/program.h"

namespace graphweld {

// What a program loads: a value or a tensor computed from constants.
struct Source {
  const Value* value = nullptr;
  Tensor constant;
  int trailing_axes = 0;  // Of length 1, added before broadcasting: a vector then runs along an outer axis.
};

// A program under construction. It touches no plan, so a copy can be tried and dropped.
struct Translation {
  // Appends the node's instructions. Returns false, leaving garbage, if it has none.
  bool Append(const Node& node);
  std::optional<int> Find(const Value& value) const;
  // The instruction that stores a value that it has into this view.
  Instruction StoreOf(const Value& value, int view) const;

  std::vector<Instruction> instructions;  // A load's `view` is an index into `sources`.
  std::vector<Source> sources;
  std::vector<std::pair<const Value*, int>> values;  // The instruction that gives each.
};

}  // namespace graphweld
