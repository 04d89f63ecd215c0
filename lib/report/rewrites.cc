#include "report/rewrites.h"

#include <map>
#include <utility>
#include <vector>

#include <algorithm>

#include "graph/traversal.h"
#include "support/text.h"

namespace graphweld {

void AddRewrites(const Model& model, const PipelineResult& result, Report& report) {
  report.optimization_time_ms = result.time_ms;
  report.passes = result.passes;
  report.assumptions = result.assumptions;
  report.notes.insert(report.notes.end(), result.warnings.begin(), result.warnings.end());
  // Of the rewrites that led to each node, the one that took away the most nodes.
  std::vector<const Rewrite*> made_by(model.node_count());
  const auto gain = [](const Rewrite* rewrite) {
    return rewrite ? std::ssize(rewrite->erased) - std::ssize(rewrite->added) : INT64_MIN;
  };
  for (const Rewrite& rewrite : result.rewrites) {
    if (!FindPass(rewrite.name)) ++report.rule_counts[rewrite.name];
    for (int id : rewrite.added) {
      const std::vector<int>& earlier = model.node(id).absorbed;
      made_by[id] = earlier.size() == 1 ? nullptr : &rewrite;
      for (int source : earlier) made_by[id] = std::ranges::max(made_by[id], made_by[source], {}, gain);
    }
  }
  for (const std::string& name : result.runaways) {
    report.failures.push_back(
        {name, {}, "went on firing without end, as rules that undo each other do; stopped"});
  }

  std::vector<bool> absorbed(model.node_count());
  std::map<std::string, int> name_uses;
  report.fused_operations = 0;
  for (const Node* node : AllNodes(model.graph())) {
    const std::vector<const Node*> origins = model.OriginsOf(*node);
    if (origins.empty()) continue;
    FusedNode fused{node->Label(), node->op, made_by[node->id] ? made_by[node->id]->name : ""};
    if (const int earlier = name_uses[fused.name]++; earlier > 0) fused.name += StrCat("#", earlier + 1);
    for (const Node* origin : origins) {
      fused.origins.push_back(origin->Label());
      fused.origin_ops.push_back(origin->op);
      fused.origin_ids.push_back(origin->id);
      *report.fused_operations += !absorbed[origin->id];
      absorbed[origin->id] = true;
    }
    report.fused_nodes.push_back(std::move(fused));
  }
}

}  // namespace graphweld
