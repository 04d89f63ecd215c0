// What a run of Reshapes and Transposes does to a tensor, in a form that does not depend on its spelling, and
// the fewest nodes that do the same.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

using Permutation = std::vector<int64_t>;  // Axis i of the result is axis permutation[i] of the operand.

Permutation Inverse(const Permutation& permutation);
Permutation IdentityPermutation(int rank);

template <typename T>
std::vector<T> Permuted(const std::vector<T>& values, const Permutation& permutation) {
  std::vector<T> result;
  for (int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

// Reshape, Flatten, Squeeze or Unsqueeze.
bool IsView(const Node* node);
// Whether at most one view with constant parameters turns one shape into the other.
bool CanView(const Shape& from, const Shape& to);
// These add no node where there is nothing to do. ViewAs refuses unless CanView.
Value* ViewAs(Builder& builder, Value* value, const Shape& shape);
Value* Permute(Builder& builder, Value* value, const Permutation& permutation);

struct MovementCost {
  int nodes = 0;
  int copies = 0;  // The nodes that are not views.
  // Better in one respect and no worse in the other.
  bool Beats(const MovementCost& other) const {
    return nodes <= other.nodes && copies <= other.copies && nodes + copies < other.nodes + other.copies;
  }
};

// The elements of a source, cut into the fewest blocks whose order tells where each goes.
class Rearrangement {
 public:
  explicit Rearrangement(const Shape& source);

  // Reshapes to `shape` and transposes. Returns false, and is then unusable, where the axes cut across
  // blocks.
  bool Transpose(const Shape& shape, const Permutation& permutation);

  // Of giving the result this shape; empty when no constant parameters can.
  std::optional<MovementCost> Cost(const Shape& result) const;
  Value* Build(Builder& builder, Value* source, const Shape& result) const;

  bool operator==(const Rearrangement&) const = default;

 private:
  struct Block {
    Expr size;
    int place;  // Among the blocks, in the source.
    bool operator==(const Block&) const = default;
  };
  // A view as `shape`, a Transpose, and a view as the result.
  struct Spelling {
    Shape shape;
    Permutation permutation;
  };

  void Renumber(int after, int change);
  void MergeNeighbours();
  Spelling Spell(const Shape& result) const;

  Shape source_;
  std::vector<Block> blocks_;  // In the order of the result.
};

// Views and Transposes in a row.
struct Run {
  Value* source;
  Rearrangement rearrangement;
  MovementCost cost;  // Of the nodes that go unused when nothing reads its last value any more.
};

// The runs that end in a value of known rank, from the longest to the empty one.
std::vector<Run> RunsTo(Value& value);

}  // namespace graphweld
