#include "precision/structure/layers.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "graph/traversal.h"
#include "ops/schema/op.h"

namespace graphweld::precision {
namespace {

// Below these, a scale for each row and the nodes that apply it take about as much room as they save.
constexpr int64_t kLeastStoredWeights = 1024, kLeastStoredDepth = 8;

bool HoldsWeights(const Value* value) {
  return value && value->constant.type() == ElementType::kFloat32 && value->constant.size() > 0 &&
         value->constant.rank() >= 2;
}

std::optional<Layer> ProductAt(const Node& node) {
  Value* weights = node.input(1);
  bool is_transposed = node.Is("Gemm") && Op(node).Int("transB") != 0;
  if (const Node* transpose = weights->ProducedBy("Transpose");
      transpose && Op(*transpose).FindInts("perm").value_or(Dims{1, 0}) == Dims{1, 0}) {
    weights = transpose->input(0);
    is_transposed = !is_transposed;
  }
  if (!HoldsWeights(weights) || weights->constant.rank() != 2) return std::nullopt;
  if (node.Is("Gemm") && Op(node).Int("transA") != 0) return std::nullopt;
  const Dims& dims = weights->constant.dims();
  return Layer{LayerKind::kProduct, weights, is_transposed, dims[is_transposed], dims[!is_transposed]};
}

std::optional<Layer> ConvolutionAt(const Node& node) {
  if (!HoldsWeights(node.input(1))) return std::nullopt;
  const Tensor& weights = node.input(1)->constant;
  const int64_t columns = weights.dims()[0], depth = weights.size() / columns, groups = Op(node).Int("group");
  if (weights.rank() < 3 || groups < 1 || columns % groups != 0) return std::nullopt;
  return Layer{LayerKind::kConvolution,  node.input(1), true, depth, columns, groups,
               depth / weights.dims()[1]};
}

std::optional<Layer> StoredAt(const Node& node, int operand) {
  if (!HoldsWeights(node.input(operand))) return std::nullopt;
  const Tensor& weights = node.input(operand)->constant;
  const int64_t depth = node.Is("ConvTranspose") ? weights.size() / weights.dims()[0] : weights.dims().back();
  if (weights.size() < kLeastStoredWeights || depth < kLeastStoredDepth) return std::nullopt;
  return Layer{LayerKind::kStored, node.input(operand), true, depth, weights.size() / depth};
}

std::optional<Layer> LayerAt(const Node& node, int operand) {
  if (operand == 1 && node.Is("Conv")) return ConvolutionAt(node);
  if (operand == 1 && (node.Is("MatMul") || node.Is("Gemm"))) {
    if (std::optional<Layer> product = ProductAt(node)) return product;
  }
  const bool is_cell = node.Is("LSTM") || node.Is("GRU") || node.Is("RNN");
  const bool takes_weights = is_cell ? operand == 1 || operand == 2 : operand < 2;
  return takes_weights ? StoredAt(node, operand) : std::nullopt;
}

bool LooksUpRows(const Node& node) {
  return node.Is("Gather") && node.input(0)->constant.rank() == 2 && Op(node).Int("axis") % 2 == 0;
}

}  // namespace

std::vector<Node*> Layer::Nodes() const {
  std::vector<Node*> nodes;
  for (const Use& reader : readers) nodes.push_back(reader.node);
  nodes.insert(nodes.end(), lookups.begin(), lookups.end());
  return nodes;
}

std::vector<Layer> FindLayers(const Model& model) {
  std::vector<Layer> layers;
  std::map<std::tuple<int, LayerKind, bool, int64_t, int64_t>, size_t> positions;
  const auto key_of = [](const Layer& layer, LayerKind kind) {
    return std::tuple(layer.weights->id, kind, layer.is_transposed, layer.depth, layer.groups);
  };
  const auto add = [&](const Layer& layer) -> Layer& {
    const auto [entry, is_new] = positions.try_emplace(key_of(layer, layer.kind), layers.size());
    return is_new ? layers.emplace_back(layer) : layers[entry->second];
  };
  const std::vector<Node*> nodes = AllNodes(model.graph());
  for (Node* node : nodes) {
    for (int operand = 0; Multiplies(*node) && operand < std::ssize(node->inputs); ++operand) {
      if (const std::optional<Layer> layer = LayerAt(*node, operand))
        add(*layer).readers.push_back({node, operand});
    }
  }
  for (Node* node : nodes) {
    const std::optional<Layer> table = LooksUpRows(*node) ? StoredAt(*node, 0) : std::nullopt;
    if (!table) continue;
    const auto tied = positions.find(key_of(*table, LayerKind::kProduct));
    (tied == positions.end() ? add(*table) : layers[tied->second]).lookups.push_back(node);
  }
  std::vector<size_t> order(model.node_count());
  for (size_t i = 0; i < nodes.size(); ++i) order[nodes[i]->id] = i;
  std::ranges::stable_sort(layers, {}, [&](const Layer& layer) {
    size_t first = nodes.size();
    for (const Node* node : layer.Nodes()) first = std::min(first, order[node->id]);
    return first;
  });
  return layers;
}

bool Multiplies(const Node& node) {
  constexpr std::string_view kOperators[] = {"MatMul", "Gemm", "Conv", "ConvTranspose",
                                             "Einsum", "LSTM", "GRU",  "RNN"};
  return node.is_standard() && std::ranges::count(kOperators, node.op) > 0;
}

const Value* BiasOf(const Node& node, const Layer& layer) {
  const Value* bias = layer.multiplies() ? node.input(2) : nullptr;
  if (!bias || !bias->is_constant() || bias->constant.size() != layer.columns) return nullptr;
  if (bias->constant.rank() > 0 && bias->constant.dims().back() != layer.columns) return nullptr;
  return node.Is("Conv") || (Op(node).Float("alpha") == 1 && Op(node).Float("beta") == 1) ? bias : nullptr;
}

}  // namespace graphweld::precision
