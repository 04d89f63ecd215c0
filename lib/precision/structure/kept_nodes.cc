#include "precision/structure/kept_nodes.h"

#include <algorithm>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "precision/structure/layers.h"
#include "support/error.h"

namespace graphweld::precision {
namespace {

// A node without a name goes by its label, or by its first output.
std::vector<std::string> NamesOfNode(const Node& node) {
  if (node.name.empty() && node.output()) return {node.Label(), node.output()->name};
  return {node.name};
}

bool StandsFor(const Model& model, const Node& node, const std::set<std::string>& names) {
  std::set<int> seen;
  for (std::vector<int> pending = {node.id}; !pending.empty();) {
    const Node& origin = model.node(pending.back());
    pending.pop_back();
    if (!seen.insert(origin.id).second) continue;
    // Keeping each Add does not mean keeping each product that has taken in its bias.
    if (names.contains(origin.op) && (Multiplies(origin) || !Multiplies(node))) return true;
    if (std::ranges::any_of(NamesOfNode(origin),
                            [&](const std::string& name) { return names.contains(name); }))
      return true;
    pending.insert(pending.end(), origin.absorbed.begin(), origin.absorbed.end());
  }
  return false;
}

}  // namespace

void RequireKnownNodes(const Model& original, std::span<const std::string> names) {
  if (names.empty()) return;
  std::vector<std::string> known;
  for (int id = 0; id < original.node_count(); ++id) {
    const Node& node = original.node(id);
    if (!node.alive || node.is_sink()) continue;
    known.push_back(node.op);
    std::ranges::copy(NamesOfNode(node), std::back_inserter(known));
  }
  for (const std::string& name : names) {
    if (FindOperator(name) || std::ranges::count(known, name) > 0) continue;
    const std::string nearest = NearestName(name, known);
    Fail(ErrorKind::kUsage, "--keep-precision: '", name, "' is neither a node of the model nor an operator",
         nearest.empty() ? "" : StrCat("; did you mean '", nearest, "'?"));
  }
}

NodeIds FindKeptNodes(const Model& model, std::span<const std::string> names) {
  NodeIds kept;
  if (names.empty()) return kept;
  const std::set<std::string> wanted(names.begin(), names.end());
  for (const Node* node : AllNodes(model.graph())) {
    if (StandsFor(model, *node, wanted)) kept.insert(node->id);
  }
  return kept;
}

}  // namespace graphweld::precision
