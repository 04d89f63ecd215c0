// The one table of operators.
#include <algorithm>
#include <initializer_list>
#include <map>
#include <mutex>
#include <unordered_map>

#include "graph/traversal.h"
#include "ops/blocked/family.h"
#include "ops/expansion/expand.h"
#include "ops/flow/bodies.h"
#include "ops/schema/families.h"
#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Table = std::unordered_multimap<std::string_view, const Operator*>;  // By name.

// In the default domain, only expansions reach back before the first opset.
int FirstVersionOf(const Operator& entry) {
  return entry.domain.empty() && !entry.expand ? std::max(entry.first_version, kFirstOpset)
                                               : entry.first_version;
}

bool Overlap(const Operator& a, const Operator& b) {
  return a.domain == b.domain && FirstVersionOf(a) <= b.last_version && FirstVersionOf(b) <= a.last_version;
}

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
      BlockedOperators(),
      SignalOperators(),
      SamplingOperators(),
      DetectionOperators(),
      LossOperators(),
      TextOperators(),

      // Operators that the standard has left behind.
      EarlyOpsetOperators(),
      ExperimentalOperators(),

      // Operators of ONNX Runtime.
      FusedLayerOperators(),
      FusedNormalizationOperators(),
      FusedAttentionOperators(),
      GroupQueryOperators(),
      QuantizedProductOperators(),
      QLinearOperators(),

      // Operators of ai.onnx.ml.
      TreeOperators(),
      LinearModelOperators(),
      FeatureOperators(),
      EncoderOperators(),
  };
  Table table;
  for (OperatorFamily family : families) {
    for (const Operator& entry : family) {
      const auto [first, last] = table.equal_range(entry.name);
      Ensure(std::none_of(first, last, [&](const auto& row) { return Overlap(*row.second, entry); }),
             "the operator ", entry.name, " is defined twice");
      table.emplace(entry.name, &entry);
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
  return node.Is("Dropout") ? IsInferenceDropout(node) : !(entry->traits & kRandom);
}

std::optional<double> FlopsOf(const Node& node) {
  const Operator* entry = FindOperator(node);
  if (!entry) return std::nullopt;
  if (entry->flops) return entry->flops(Op(node));
  if (entry->expand) return GraphFlops(ExpandedNode(node).model().graph());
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

const Operator* FindOperator(std::string_view name, int opset, std::string_view domain) {
  if (domain.empty() && opset > kLastOpset) return nullptr;
  for (auto [row, end] = Operators().equal_range(name); row != end; ++row) {
    const Operator* entry = row->second;
    if (entry->domain == domain && FirstVersionOf(*entry) <= opset && opset <= entry->last_version)
      return entry;
  }
  return nullptr;
}

const ResolvedOperator& Resolve(const Node& node) {
  static std::mutex mutex;
  static std::map<std::pair<const Operator*, int>, ResolvedOperator> resolutions;
  const Operator* definition = FindOperator(node.op, node.opset, node.domain);
  const Schema* schema = definition ? FindSchema(node.op, node.opset, node.domain) : nullptr;
  const std::lock_guard lock(mutex);
  const ResolvedOperator& resolved =
      resolutions.try_emplace({definition, node.opset}, ResolvedOperator{node.opset, definition, schema})
          .first->second;
  node.resolution.resolved.store(&resolved, std::memory_order_release);
  return resolved;
}

std::vector<const Operator*> AllOperators() {
  std::vector<const Operator*> all;
  for (const auto& [name, entry] : Operators()) all.push_back(entry);
  std::ranges::sort(all, {}, &Operator::name);
  return all;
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
