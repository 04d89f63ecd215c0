// Reads a node as its operator's schema describes it: defaults, omitted operands, and parameters that are
// attributes at one opset and inputs at another.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// Turns an axis in [-rank, rank) into one in [0, rank). Throws kInput for any other.
int NormalizeAxis(int64_t axis, int rank);

class Op {
 public:
  explicit Op(const Node& node) : node_(node) {}
  virtual ~Op() = default;

  const Node& node() const { return node_; }
  int opset() const { return node_.opset; }
  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool HasInput(int index) const { return node_.input(index) != nullptr; }
  bool HasOutput(int index) const { return node_.output(index) != nullptr; }

  // A parameter is an attribute, or the input that has this name in the schema: "axes", "pads", "starts",
  // "split", "min". Has tells whether the node gives it, in either form.
  bool Has(std::string_view name) const;
  // The index of the input that has this name in the schema; -1 when at this opset there is none.
  int InputIndex(std::string_view name) const;

  // The given value, or else the schema's default. Empty when there is neither, and also when it is an input
  // whose value is not known; Has tells these apart.
  std::optional<int64_t> FindInt(std::string_view name) const;
  std::optional<double> FindFloat(std::string_view name) const;
  std::optional<std::vector<int64_t>> FindInts(std::string_view name) const;
  std::optional<std::vector<double>> FindFloats(std::string_view name) const;
  // Like FindInts, and also an input whose elements are known as expressions.
  std::optional<std::vector<Expr>> FindExprs(std::string_view name) const;

  // These throw kInput where the Find forms are empty.
  int64_t Int(std::string_view name) const;
  double Float(std::string_view name) const;
  std::vector<int64_t> Ints(std::string_view name) const;

  // These read attributes only. The result is empty or null when there is no value and no default.
  std::string String(std::string_view name) const;
  std::vector<std::string> Strings(std::string_view name) const;
  Tensor TensorAttribute(std::string_view name) const;
  Graph* Subgraph(std::string_view name) const;
  const AttributeValue* AttributeOrDefault(std::string_view name) const;

  // The input's value if it is known: a constant, tracked elements that are all constants, or during
  // evaluation the operand itself. Otherwise no tensor.
  virtual Tensor Known(int index) const;

 private:
  const Node& node_;
};

}  // namespace graphweld
