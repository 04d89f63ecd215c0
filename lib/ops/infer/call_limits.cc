#include "ops/infer/call_limits.h"

#include <algorithm>
#include <map>
#include <optional>

#include "graph/traversal.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr size_t kMaxFunctions = 10'000;

struct InlinedSize {
  int depth = 0;
  int64_t own_nodes = 0;     // With those of its subgraphs.
  int64_t called_nodes = 0;  // That its calls bring in.
};

class Expander {
 public:
  explicit Expander(const Model& model) : model_(model) {}

  // `depth` calls lead to the graph.
  InlinedSize Of(const Graph& graph, int depth) {
    RequireDepth(depth);
    InlinedSize total;
    for (const Node* node : AllNodes(graph)) {
      ++total.own_nodes;
      const Function* function = model_.FindFunction(*node);
      if (!function) continue;
      const auto [known, is_new] = known_.try_emplace(function);
      if (is_new) known->second = Of(*function->body, depth + 1);
      Require(known->second.has_value(), "the function ", function->name, " calls itself");
      total.depth = std::max(total.depth, known->second->depth + 1);
      total.called_nodes += known->second->own_nodes + known->second->called_nodes;
      if (total.called_nodes > kMaxCalledNodes) {
        Fail(ErrorKind::kLimit, "calls of functions expand to more than ", kMaxCalledNodes, " operators");
      }
    }
    RequireDepth(total.depth);
    return total;
  }

 private:
  static void RequireDepth(int depth) {
    if (depth > kMaxCallDepth)
      Fail(ErrorKind::kLimit, "calls of functions nest more than ", kMaxCallDepth, " deep");
  }

  const Model& model_;
  std::map<const Function*, std::optional<InlinedSize>> known_;  // Empty while it is being expanded.
};

}  // namespace

void ValidateCalls(const Model& model) {
  if (model.functions.empty()) return;
  if (model.functions.size() > kMaxFunctions)
    Fail(ErrorKind::kLimit, "the model has more than ", kMaxFunctions, " functions");
  Expander(model).Of(model.graph(), 0);
}

}  // namespace graphweld
