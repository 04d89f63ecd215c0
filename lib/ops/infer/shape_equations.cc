#include "ops/infer/shape_equations.h"

#include <algorithm>
#include <map>

#include "ops/expansion/expand.h"
#include "ops/nn/einsum.h"
#include "ops/schema/definition.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr int kMaxIndexNodes = 32;

// Whether indices come from a Range by arithmetic and data movement.
bool CountsPositions(const Value& indices, int& nodes_left) {
  const Node* node = indices.producer;
  if (!node || indices.type.elements || --nodes_left < 0) return false;
  if (node->Is("Range")) return true;
  return (HasTrait(*node, kElementwise) || HasTrait(*node, kMovement)) &&
         std::ranges::any_of(
             node->inputs, [&](const Value* input) { return input && CountsPositions(*input, nodes_left); });
}

class EquationList {
 public:
  void Add(const Node& node) {
    if (!node.is_standard() || !node.output() || node.inputs.size() < 2) return;
    const Type& result = node.output()->type;
    if (HasTrait(node, kElementwise) || node.Is("Expand")) {
      for (const Value* input : node.inputs) {
        if (input && (input == node.input(0) || !node.Is("Expand"))) AlignFromEnd(input->type, result, 0);
      }
    } else if (node.Is("MatMul")) {
      const Type &a = node.input(0)->type, &b = node.input(1)->type;
      AlignAxes(a, -1, b, b.rank() == 1 ? -1 : -2);
      if (std::min(a.rank(), b.rank()) < 2) return;
      AlignFromEnd(a, result, 2);
      AlignFromEnd(b, result, 2);
    } else if (node.Is("Concat")) {
      const int64_t along = Op(node).FindInt("axis").value_or(0);
      for (int axis = 0; axis < result.rank(); ++axis) {
        if (axis == along || axis == along + result.rank()) continue;
        for (const Value* input : node.inputs) AlignAxes(input->type, axis, result, axis);
      }
    } else if (node.Is("Gather") || node.Is("GatherND")) {
      AddGather(node);
    } else if (node.Is("Einsum") && result.shape) {
      AddEinsum(node);
    } else if (node.Is("Attention")) {
      AddAttention(node);
    } else if ((node.Is("LSTM") || node.Is("GRU") || node.Is("RNN")) && node.input(5)) {
      const int batch = Op(node).FindInt("layout").value_or(0) == 0 ? 1 : 0;
      for (const Value* state : {node.input(5), node.input(6)}) {
        if (state) AlignAxes(node.input(0)->type, batch, state->type, batch);
      }
    }
  }

  std::vector<ShapeEquation> equations;

 private:
  // Exporters line a mask up with the tokens by reading it at each token's position.
  void AddGather(const Node& node) {
    const Type &data = node.input(0)->type, &indices = node.input(1)->type;
    int nodes_left = kMaxIndexNodes;
    if (!data.shape || !indices.shape || !CountsPositions(*node.input(1), nodes_left)) return;
    if (node.Is("Gather")) {
      const int64_t axis = Op(node).FindInt("axis").value_or(0);
      if (axis >= -data.rank() && axis < data.rank() && !data.dim(axis).is_constant())
        Equate(data.dim(axis), Product(*indices.shape));
    } else if (indices.rank() > 0 && Op(node).FindInt("batch_dims").value_or(0) == 0) {
      const int64_t axes = std::clamp<int64_t>(indices.dim(-1).constant().value_or(0), 0, data.rank());
      Equate(Product(std::span(*data.shape).first(axes)),
             Product(std::span(*indices.shape).first(indices.rank() - 1)));
    }
  }

  void AddEinsum(const Node& node) {
    std::vector<int> ranks;
    for (const Value* input : node.inputs) ranks.push_back(input->type.rank());
    if (std::ranges::min(ranks) < 0) return;
    const EinsumLabels labels = ParseEinsum(Op(node).String("equation"), ranks);
    std::map<int, Expr> sizes;
    for (size_t i = 0; i < ranks.size(); ++i) {
      for (int axis = 0; axis < ranks[i]; ++axis) {
        const Expr& size = node.inputs[i]->type.dim(axis);
        if (!size.is_constant()) Equate(sizes.try_emplace(labels.inputs[i][axis], size).first->second, size);
      }
    }
  }

  // Every operand has the batch first and the positions last but one, but for the mask, which broadcasts.
  void AddAttention(const Node& node) {
    const auto type = [&](int index) { return node.input(index) ? node.input(index)->type : Type(); };
    for (const int index : {1, 2, 4, 5}) AlignAxes(type(0), 0, type(index), 0);
    AlignAxes(type(1), -2, type(2), -2);
    AlignAxes(type(4), -2, type(5), -2);
    const Type mask = type(3), keys = type(1), past = type(4);
    AlignAxes(mask, -4, type(0), 0);
    AlignAxes(mask, -2, type(0), -2);
    if (mask.rank() >= 1 && keys.rank() >= 2)
      Equate(mask.dim(-1), keys.dim(-2) + (past.rank() >= 2 ? past.dim(-2) : 0));
  }

  void AlignFromEnd(const Type& a, const Type& b, int skipped) {
    for (int back = skipped + 1; back <= std::min(a.rank(), b.rank()); ++back)
      Equate(a.dim(-back), b.dim(-back));
  }

  void AlignAxes(const Type& a, int i, const Type& b, int j) {
    if (i >= -a.rank() && i < a.rank() && j >= -b.rank() && j < b.rank()) Equate(a.dim(i), b.dim(j));
  }

  void Equate(const Expr& a, const Expr& b) {
    if (a != b && a != 1 && b != 1) equations.push_back({a, b});
  }
};

std::vector<ShapeEquation> EquationsOfExpansion(const Node& node) {
  try {
    return ExpandedNode(node).ShapeEquations();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return {};
  }
}

}  // namespace

std::vector<ShapeEquation> ShapeEquationsOf(const Node& node) {
  if (RunsByExpansion(node)) return EquationsOfExpansion(node);
  EquationList list;
  list.Add(node);
  return std::move(list.equations);
}

}  // namespace graphweld
