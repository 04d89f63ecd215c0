#include "executor/prepare/plan_basis.h"

#include <algorithm>
#include <utility>

#include "executor/prepare/specialization.h"
#include "graph/traversal.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

// Static shapes let the passes unroll a Loop, resolve a sequence or spell out an Einsum.
bool NeedsStaticPasses(const Node* node) {
  const auto is_container = [](const Value* value) { return value && !value->type.is_tensor(); };
  return !node->Subgraphs().empty() || node->Is("Einsum") || std::ranges::any_of(node->outputs, is_container);
}

// Without what each plan would copy and never read: names that no message shows, and the shapes and
// declarations of values whose types inference gives again.
Value& CopyOfValue(const Value& value, Model& into) {
  if (value.is_constant()) return into.NewConstant("", value.constant);
  const Node* producer = value.producer;
  const bool is_named = !producer || producer->name.empty() || value.IsGraphOutput();
  Value& copy = into.NewValue(is_named ? value.name : "");
  if (producer && FindOperator(*producer)) {
    copy.type = {.kind = value.type.kind, .element = value.type.element};
  } else {
    copy.type = value.type;
    copy.declared = value.declared;
    copy.default_value = value.default_value;
  }
  return copy;
}

// A model keeps its erased nodes and values, which after the passes are most of them. This copy has only
// `nodes`, which hold no subgraphs, and so is several times cheaper to copy again for each plan.
Model WithLiveNodes(const Model& model, const std::vector<Node*>& nodes) {
  Model live;
  live.ir_version = model.ir_version;
  live.opsets = model.opsets;
  live.portable = model.portable;
  std::vector<Value*> copies(model.value_count());
  const auto copy_of = [&](const Value* value) -> Value* {
    if (!value) return nullptr;
    Value*& copy = copies[value->id];
    if (copy) return copy;
    copy = &CopyOfValue(*value, live);
    return copy;
  };
  const Graph& graph = model.graph();
  for (const Value* input : graph.inputs) Model::AddInput(live.graph(), *copy_of(input));
  for (const Node* node : nodes) {
    Node& copy = live.NewNode(live.graph(), node->op, node->domain, node->opset);
    copy.name = node->name;
    copy.attributes = node->attributes;
    for (const Value* input : node->inputs) Model::AddInput(copy, copy_of(input));
    for (const Value* output : node->outputs) Model::AddOutput(copy, copy_of(output));
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Model::AddOutput(live.graph(), *copy_of(graph.outputs()[i]), graph.output_declarations[i]);
  }
  live.MarkLoaded();
  return live;
}

std::vector<Type> InputTypes(const Model& model) {
  std::vector<Type> types;
  for (const Value* input : model.graph().inputs) types.push_back(input->type);
  return types;
}

bool HaveTypes(std::span<const Datum> inputs, const std::vector<Type>& types) {
  std::vector<std::pair<Expr, int64_t>> sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& tensor = inputs[i].tensor;
    const Type& type = types[i];
    for (int axis = 0; axis < std::min(tensor.rank(), type.rank()); ++axis) {
      const Expr& dim = type.dim(axis);
      const int64_t size = tensor.dims()[axis];
      if (size < dim.Range().low || size > dim.Range().high) return false;
      if (dim.is_constant()) continue;
      const auto known = std::ranges::find(sizes, dim, &std::pair<Expr, int64_t>::first);
      if (known == sizes.end()) {
        sizes.emplace_back(dim, size);
      } else if (known->second != size) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

Model PrivateCopy(const Model& model) {
  Model copy = model.Clone();
  copy.portable = false;
  for (OpsetImport& entry : copy.opsets) {  // Nodes of the early opsets are about to be expanded.
    if (entry.domain.empty() || entry.domain == "ai.onnx")
      entry.version = std::max(entry.version, kFirstOpset);
  }
  for (int id = 0; id < copy.node_count(); ++id) copy.node(id).absorbed.clear();
  return copy;
}

PlanBasis::PlanBasis(Model given)
    : model(std::move(given)), weights(model), original_nodes(CountOperations(model)) {}

std::shared_ptr<PlanBasis> PlanBasis::Simplified(const Model& source, std::span<const Datum> inputs,
                                                 int level) {
  Model model = PrivateCopy(source);
  BindRanks(model, inputs);
  const std::vector<Type> first_types = InputTypes(model);
  const int64_t removed = Simplify(model, level);
  const std::vector<Node*> nodes = SortedNodes(model.graph());
  const bool is_final = std::ranges::none_of(nodes, NeedsStaticPasses) && model.graph().opaque_values.empty();

  auto basis = std::make_shared<PlanBasis>(is_final ? WithLiveNodes(model, nodes) : model.Clone());
  basis->assumed_types = {first_types, InputTypes(model)};
  basis->simplified = is_final;
  basis->original_nodes = CountOperations(source);
  basis->removed_nodes = removed;
  basis->origins.resize(basis->model.node_count());
  if (is_final) {
    const std::vector<Node*>& copies = basis->model.graph().node_pool;
    for (size_t i = 0; i < nodes.size(); ++i) {
      basis->origins[copies[i]->id] = SourcesOf(model, *nodes[i], source.node_count());
    }
  } else {
    for (const Node* node : AllNodes(model.graph())) {
      basis->origins[node->id] = SourcesOf(model, *node, source.node_count());
    }
  }
  return basis;
}

bool PlanBasis::HoldsFor(std::span<const Datum> inputs) const {
  return std::ranges::all_of(assumed_types,
                             [&](const std::vector<Type>& types) { return HaveTypes(inputs, types); });
}

std::vector<int> PlanBasis::SourceNodes(const std::vector<int>& nodes) const {
  if (origins.empty()) return nodes;
  std::vector<int> sources;
  for (const int id : nodes) sources.insert(sources.end(), origins[id].begin(), origins[id].end());
  return sources;
}

}  // namespace graphweld
