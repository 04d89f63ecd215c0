#include "executor/prepare/plan_basis.h"

#include <algorithm>
#include <utility>

#include "executor/prepare/extraction.h"
#include "executor/prepare/open_length.h"
#include "executor/prepare/specialization.h"
#include "graph/traversal.h"

namespace graphweld {
namespace {

// A model keeps its erased nodes and values, which after the passes are most of them. A copy of the others is
// several times cheaper to copy again for each plan.
ExtractedModel WithLiveNodes(const Model& model) {
  const Graph& graph = model.graph();
  return ExtractModel(model, graph.inputs, SortedNodes(graph), graph.outputs());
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

// Where branches or the items of a sequence differ in rank, the passes have been blind to all that follows.
bool NeedsStaticPasses(const Model& model) {
  const auto lacks_rank = [](const Value* value) {
    return value && value->type.is_tensor() && !value->type.shape;
  };
  return std::ranges::any_of(model.graph().node_pool, [&](const Node* node) {
    return node->alive && (node->Is("If") || node->Is("SequenceAt")) &&
           std::ranges::any_of(node->outputs, lacks_rank);
  });
}

PlanBasis::PlanBasis(Model given, WeightCache* outer)
    : model(std::move(given)), weights(model, outer), original_nodes(CountOperations(model)) {}

std::shared_ptr<PlanBasis> PlanBasis::Simplified(const Model& source, std::span<const Datum> inputs,
                                                 int level) {
  Model model = PrivateCopy(source);
  BindRanks(model, inputs);
  const std::vector<Type> first_types = InputTypes(model);
  const int64_t removed = Simplify(model, level);
  const bool is_final = !NeedsStaticPasses(model) && model.graph().opaque_values.empty();

  ExtractedModel kept = is_final ? WithLiveNodes(model) : ExtractedModel{model.Clone()};
  auto basis = std::make_shared<PlanBasis>(std::move(kept.model));
  // The expansion of GroupQueryAttention gathers its present, which does not show as a cache.
  const std::vector<Node*>& given = source.graph().node_pool;
  const bool hides_caches =
      std::ranges::any_of(given, [](const Node* node) { return node->op == "GroupQueryAttention"; });
  if (is_final) basis->open_caches = CachesOfOpenLength(hides_caches ? source : basis->model);
  basis->assumed_types = {first_types, InputTypes(model)};
  basis->simplified = is_final;
  basis->original_nodes = CountOperations(source);
  basis->removed_nodes = removed;
  basis->origins.resize(basis->model.node_count());
  for (const Node* node : AllNodes(basis->model.graph())) {
    const Node& simplified = is_final ? *kept.sources[node->id] : model.node(node->id);
    basis->origins[node->id] = SourcesOf(model, simplified, source.node_count());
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
