// Moving a region of the graph into another layout, so that the conversions on its border cancel.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "passes/pipeline/pass.h"

namespace graphweld {

// How each value of a region is held instead: transposed, or in another shape.
class Relayout {
 public:
  virtual ~Relayout() = default;

  virtual uint64_t Hash() const = 0;
  // Whether the node can work in the new layout, and how.
  virtual bool Accepts(const Node& node) const = 0;
  virtual Node* Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const = 0;
  // Nodes that later passes save because the node was rebuilt.
  virtual int Saves(const Node&) const { return 0; }
  // Nodes that the conversions need, however many there are.
  virtual int FixedCost() const { return 0; }

  // A converter is a node that merges with a change of layout: a Transpose, or a view.
  virtual bool IsConverter(const Node* node) const = 0;
  virtual bool ConvertersCopy() const = 0;
  // Whether an operand from outside is at hand in the new layout, without another node.
  virtual bool EntersFreely(const Value& value) const = 0;
  // Whether the converter's result is its operand in the new layout.
  virtual bool LeavesFreely(const Node& converter) const = 0;

  // A value in the new layout. A converter that made it is bypassed.
  virtual Value* Enter(Builder& builder, Value& value) const = 0;
  // From a value in the new layout: `old`, or the result of a converter that reads it.
  virtual Value* Leave(Builder& builder, Value* converted, const Value& old, const Node* converter) const = 0;
};

// How many of its first inputs hold a node's data rather than its parameters or weights.
int DataInputsOf(const Node& node);

// The axes that a node's `axis` or `axes` name, and a copy of it that names others.
std::optional<std::vector<int64_t>> AxesOf(const Node& node);
Node* RemakeWithAxes(Builder& builder, const Node& node, std::vector<Value*> inputs,
                     const std::function<int64_t(int64_t)>& new_axis);

class RegionMover {
 public:
  explicit RegionMover(const PassContext& context) : context_(context) {}

  // Grows a region from a value that `seed` converts, and rebuilds it if that saves nodes and copies no more.
  bool Move(Node& seed, Value& start, const Relayout& relayout);

 private:
  const PassContext& context_;
  std::set<std::pair<uint64_t, int>> searched_;  // The relayout's hash and a node's id.
};

}  // namespace graphweld
