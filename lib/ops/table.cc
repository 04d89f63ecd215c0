// The one table of operators.
#include <algorithm>
#include <initializer_list>
#include <unordered_map>

#include "graph/traversal.h"
#include "ops/families.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Table = std::unordered_map<std::string_view, const Operator*>;

Table MakeTable() {
  const std::initializer_list<OperatorFamily> families = {
      // Operators on tensors of any meaning.
      UnaryOperators(),
      BinaryOperators(),
      LogicOperators(),
      CastOperators(),
      ShapeOperators(),
      MovementOperators(),
      PaddingOperators(),
      IndexingOperators(),
      SelectionOperators(),
      ReductionOperators(),
      GeneratorOperators(),
      RandomOperators(),

      // Operators of neural networks, control flow and the rest.
      MatrixOperators(),
      EinsumOperators(),
      ConvolutionOperators(),
      PoolingOperators(),
      ResizeOperators(),
      NormalizationOperators(),
      AttentionOperators(),
      RecurrentOperators(),
      ControlFlowOperators(),
      SequenceOperators(),
      QuantizationOperators(),
      SignalOperators(),
      SamplingOperators(),
      DetectionOperators(),
      LossOperators(),
      TextOperators(),
  };
  Table table;
  for (OperatorFamily family : families) {
    for (const Operator& entry : family) {
      Ensure(table.emplace(entry.name, &entry).second, "the operator ", entry.name, " is defined twice");
    }
  }
  return table;
}

const Table& Operators() {
  static const Table table = MakeTable();
  return table;
}

bool IsInferenceDropout(const Node& node) {
  if (!node.input(2)) return true;
  const Tensor training = Op(node).Known(2);
  return training && training.size() == 1 && training.IntAt(0) == 0;
}

bool IsDeterministicAlone(const Node& node) {
  const Operator* entry = FindOperator(node);
  if (!entry) return false;
  return node.op == "Dropout" ? IsInferenceDropout(node) : !(entry->traits & kRandom);
}

std::optional<double> FlopsOf(const Node& node) {
  const Operator* entry = FindOperator(node);
  if (!entry) return std::nullopt;
  if (entry->flops) return entry->flops(Op(node));
  if (entry->traits & (kMovement | kView)) return 0;
  int64_t largest = 0;
  for (const std::vector<Value*>* values : {&node.inputs, &node.outputs}) {
    for (const Value* value : *values) {
      if (!value) continue;
      const std::optional<int64_t> size = value->type.StaticSize();
      if (!size) return std::nullopt;
      largest = std::max(largest, *size);
    }
  }
  return static_cast<double>(largest);
}

}  // namespace

const Operator* FindOperator(std::string_view name) {
  const auto found = Operators().find(name);
  return found == Operators().end() ? nullptr : found->second;
}

const Operator* FindOperator(const Node& node) {
  return node.is_standard() ? FindOperator(node.op) : nullptr;
}

std::vector<const Operator*> AllOperators() {
  std::vector<const Operator*> all;
  for (const auto& [name, entry] : Operators()) all.push_back(entry);
  std::ranges::sort(all, {}, &Operator::name);
  return all;
}

bool HasTrait(const Node& node, Trait trait) {
  const Operator* entry = FindOperator(node);
  return entry && (entry->traits & trait);
}

bool IsDeterministic(const Node& node) {
  if (!IsDeterministicAlone(node)) return false;
  return std::ranges::all_of(node.Subgraphs(), [](const Graph* body) {
    return std::ranges::all_of(AllNodes(*body),
                               [](const Node* inner) { return IsDeterministicAlone(*inner); });
  });
}

std::optional<double> CountFlops(const Node& node) {
  try {
    return FlopsOf(node);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return std::nullopt;  // The node cannot run at these shapes, as in a branch that is not taken.
  }
}

}  // namespace graphweld
