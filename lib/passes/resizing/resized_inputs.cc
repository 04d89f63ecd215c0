#include "passes/resizing/resized_inputs.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "passes/convert/interface.h"
#include "passes/resizing/size_follower.h"
#include "passes/resizing/stacked_rows.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Walks that get no further than an earlier one. A wrong choice of an axis shows within a few nodes.
constexpr int kMaxFruitlessWalks = 32;

struct SizeConflict {
  size_t position = 0;  // Of the node, in the walk.
  std::string node, reason;
};

// An input that a cut made is new, but has the name of the tensor that it replaces.
Type FormerType(const Model& before, const Value& input) {
  if (input.id < before.value_count()) return before.value(input.id).declared;
  for (int id = 0; id < before.value_count(); ++id) {
    if (before.value(id).name == input.name) return before.value(id).type;
  }
  return {};
}

// The same graph with the sizes that were constants before.
Model AtOldSizes(const Model& model, const Model& before) {
  Model baseline = model.Clone();
  for (Value* input : baseline.graph().inputs) {
    const Type old = FormerType(before, *input);
    for (int axis = 0; axis < old.rank() && old.rank() == input->declared.rank(); ++axis) {
      if (old.dim(axis).is_constant()) (*input->declared.shape)[axis] = old.dim(axis);
    }
  }
  InferAndRedeclare(baseline);
  return baseline;
}

// What a walk holds the graph to.
struct Demands {
  bool rows_apart = true;
  bool branches_run = false;  // A branch may also be one that these sizes never reach.
};

// A node that never ran need not run now.
bool MustRun(const Node& node, const Model& before, Demands demands) {
  return (demands.branches_run || !node.graph->owner) && node.output() && node.id < before.node_count() &&
         before.node(node.id).output()->type.kind != TypeKind::kUnknown;
}

std::optional<SizeConflict> Walk(Model& model, const Model& baseline, const Model& before, Demands demands,
                                 std::vector<AxisChoice>& choices) {
  SizeFollower follower(model, baseline, demands.rows_apart, choices);
  const std::vector<Node*> nodes = AllNodes(model.graph());
  for (size_t position = 0; position < nodes.size(); ++position) {
    Node& node = *nodes[position];
    std::string reason;
    try {
      if (node.alive) follower.Visit(node);
    } catch (const Refusal& refusal) {
      reason = refusal.reason;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      reason = error.what();
    }
    if (reason.empty() || !MustRun(node, before, demands)) continue;
    choices.resize(follower.choices_made());
    return SizeConflict{position, node.Label(), reason};
  }
  return std::nullopt;
}

// Walks again with other choices, the latest first, until one walk gets through and replaces the model.
// Otherwise gives the conflict that was reached last.
std::optional<SizeConflict> Search(Model& model, const Model& baseline, const Model& before,
                                   Demands demands) {
  std::vector<AxisChoice> choices;
  std::optional<SizeConflict> furthest;
  for (int fruitless = 0; fruitless < kMaxFruitlessWalks; ++fruitless) {
    Model attempt = model.Clone();
    std::optional<SizeConflict> conflict = Walk(attempt, baseline, before, demands, choices);
    if (!conflict) {
      model = std::move(attempt);
      return std::nullopt;
    }
    if (!furthest || conflict->position > furthest->position) {
      furthest = std::move(conflict);
      fruitless = 0;
    }
    while (!choices.empty() && ++choices.back().taken == choices.back().count) choices.pop_back();
    if (choices.empty()) break;
  }
  return furthest;
}

// Where a batch of 1 cannot be followed, the other sizes are followed without it, and it then gets an axis of
// its own in every tensor.
bool StackSamples(Model& model, const Model& baseline, const Model& before) {
  Model single = model.Clone();
  std::optional<Expr> batch;
  for (const Value* input : single.graph().inputs) {
    const Type& old = baseline.value(input->id).declared;
    if (!batch && old.rank() > 1 && old.dim(0) == 1 && input->declared.dim(0) != 1)
      batch = input->declared.dim(0);
  }
  if (!batch) return false;
  std::map<int, int> axes;
  for (Value* input : single.graph().inputs) {
    const Type& old = baseline.value(input->id).declared;
    for (int axis = 0; axis < old.rank() && !axes.contains(input->id); ++axis) {
      if (old.dim(axis) != 1 || input->declared.dim(axis) != *batch) continue;
      axes[input->id] = axis;
      (*input->declared.shape)[axis] = 1;
    }
  }
  InferModel(single);
  if (Search(single, baseline, before, {})) return false;
  InferModel(single);
  if (!StackRows(single, axes, *batch)) return false;
  model = std::move(single);
  return true;
}

// Inference cannot prove that an open size differs from a constant, so a node that takes only the old size
// shows at other sizes alone. Each opened axis is tried at twice and at half its old size.
std::optional<SizeConflict> ProbeOpenedAxes(const Model& model, const Model& baseline) {
  std::optional<SizeConflict> conflict;
  for (const bool doubles : {true, false}) {
    Model probe = model.Clone();
    bool differs = false;
    for (Value* input : probe.graph().inputs) {
      const Type& old = baseline.value(input->id).declared;
      for (int axis = 0; axis < old.rank(); ++axis) {
        const std::optional<int64_t> size = old.dim(axis).constant();
        if (!size || input->declared.dim(axis).is_constant()) continue;
        const int64_t other = doubles ? std::min(2 * *size, kMaxDimension) : (*size + 1) / 2;
        (*input->type.shape)[axis] = other;
        differs |= other != *size;
      }
    }
    if (!differs) return conflict;
    const std::vector<Node*> nodes = SortedNodes(probe.graph());
    std::string trouble;
    const auto failing = std::ranges::find_if(nodes, [&](Node* node) {
      const bool ran = node->output() && node->output()->type.kind != TypeKind::kUnknown;
      trouble = InferenceTrouble(*node);
      return ran && !trouble.empty();
    });
    if (failing == nodes.end()) return std::nullopt;
    if (!conflict) conflict = {0, (*failing)->Label(), trouble};
  }
  return conflict;
}

// An output's axis that was fixed and now follows an input.
void ReopenOutputs(Model& model, const Model& baseline) {
  Graph& graph = model.graph();
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Type& declared = graph.output_declarations[i].declared;
    const Type &old = baseline.graph().outputs()[i]->type, &inferred = graph.outputs()[i]->type;
    for (int axis = 0; axis < declared.rank(); ++axis) {
      const bool is_known = inferred.rank() == declared.rank() && old.rank() == declared.rank();
      if (!declared.dim(axis).is_constant() || (is_known && inferred.dim(axis).is_constant())) continue;
      (*declared.shape)[axis] =
          is_known && !inferred.dim(axis).symbol().empty() ? inferred.dim(axis) : Expr::Unknown();
    }
  }
}

}  // namespace

std::optional<Model> FollowResizedInputs(Model& model, const Model& before) {
  Model baseline = AtOldSizes(model, before);
  bool resized = false, may_be_length = false;
  for (const Value* input : model.graph().inputs) {
    const Type& old = baseline.value(input->id).declared;
    resized |= old.shape != input->declared.shape;
    may_be_length |= old.rank() > 1 && old.dim(0) != input->declared.dim(0) && old.dim(0) != 1;
  }
  std::optional<SizeConflict> conflict = Search(model, baseline, before, {.branches_run = true});
  if (conflict) conflict = Search(model, baseline, before, {});
  if (conflict && StackSamples(model, baseline, before)) conflict.reset();
  // A first axis above 1 may be a length, along which the model is meant to combine positions.
  if (conflict && may_be_length && !Search(model, baseline, before, {.rows_apart = false})) conflict.reset();
  InferAndRedeclare(model);
  if (!conflict) conflict = ProbeOpenedAxes(model, baseline);
  if (conflict) {
    Fail(ErrorKind::kInput, "node '", conflict->node,
         "' does not allow the new input sizes: ", conflict->reason,
         "\nExport the model with these sizes, or with open ones.");
  }
  if (!resized) return std::nullopt;
  ReopenOutputs(model, baseline);
  return baseline;
}

}  // namespace graphweld
