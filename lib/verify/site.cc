#include "verify/site.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "ops/schema/definition.h"

namespace graphweld {
namespace {

constexpr size_t kMostNodesBetweenEdits = 512;
constexpr size_t kMostDyingNodes = 4096;
constexpr int kMostTies = 24;      // Nodes that are taken in to find what two operands have in common.
constexpr int kDeepestLimit = 12;  // Nodes between an operand and what limits its range.
constexpr int kMostRangeSteps = 256;

// An edit may change what a node gives, as when a factor moves up into weights and leaves the Mul further
// down. So the nodes from an edit to a replaced value are part of the site, and all that others read of them
// must stay.
void AddEditedNodes(const Change& change, Site& site) {
  std::vector<const Node*> reached;
  std::unordered_set<const Node*> downstream;
  for (const NodeEdit& edit : change.edits) {
    if (downstream.insert(edit.node).second) reached.push_back(edit.node);
  }
  std::vector<const Node*> between = reached;
  site.nodes.insert(between.begin(), between.end());
  const size_t most = change.replaced.empty() ? 0 : kMostNodesBetweenEdits;
  for (size_t i = 0; i < reached.size() && reached.size() < most; ++i) {
    for (const Value* output : reached[i]->outputs) {
      for (size_t k = 0; output && k < std::min(output->uses.size(), most); ++k) {
        if (downstream.insert(output->uses[k].node).second) reached.push_back(output->uses[k].node);
      }
    }
  }
  std::vector<const Value*> pending;
  for (const auto& [old, replacement] : change.replaced) pending.push_back(old);
  while (!pending.empty()) {
    const Node* node = pending.back() ? pending.back()->producer : nullptr;
    pending.pop_back();
    if (!downstream.erase(node)) continue;
    if (site.nodes.insert(node).second) between.push_back(node);
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  const auto is_outside = [&](const Use& use) {
    return !site.nodes.contains(use.node) && !site.before.WasRelinked(use);
  };
  for (const Node* node : between) {
    for (const Value* output : node->outputs) {
      if (!output) continue;
      site.changed.push_back(output);
      if (std::ranges::any_of(output->uses, is_outside)) site.claims.emplace_back(output, output);
    }
  }
}

// The nodes that the commit will erase. Beside data, structure stays outside, and enters with its real
// values.
void AddDyingNodes(const Change& change, DataFlow& flow, Site& site) {
  const bool about_data =
      std::ranges::any_of(site.claims, [&](const auto& claim) { return flow.IsData(*claim.first); });
  std::unordered_map<const Value*, size_t> lost_readers;
  std::unordered_set<const Node*> dying;
  std::vector<const Value*> pending;
  for (const FormerInput& input : change.former_inputs) pending.push_back(input.value);
  const auto is_unread = [&](const Value* value) {
    return !value || value->uses.size() == lost_readers[value];
  };
  for (size_t i = 0; i < pending.size() && dying.size() < kMostDyingNodes; ++i) {
    const Node* node = pending[i] ? pending[i]->producer : nullptr;
    if (!node || dying.contains(node) || (about_data && !flow.IsData(*pending[i]))) continue;
    if (!std::ranges::all_of(node->outputs, is_unread)) continue;
    dying.insert(node);
    for (const Value* input : node->inputs) {
      ++lost_readers[input];
      pending.push_back(input);
    }
    if (node->Is("Shape") || node->Is("Size")) pending.pop_back();  // Its operand's values do not matter.
  }
  site.nodes.merge(dying);
}

std::vector<const Value*> OperandsOfSide(const Site& site, bool is_before) {
  std::vector<const Value*> operands, pending;
  for (const auto& [before, after] : site.claims) pending.push_back(is_before ? before : after);
  std::unordered_set<const Value*> seen;
  std::unordered_set<const Node*> entered;
  for (size_t i = 0; i < pending.size(); ++i) {
    const Value* value = pending[i];
    if (!value || value->is_constant() || !seen.insert(value).second) continue;
    if (!site.nodes.contains(value->producer)) {
      operands.push_back(value);
    } else if (entered.insert(value->producer).second) {
      const Node& node = *value->producer;
      std::ranges::copy(is_before ? site.before.InputsOf(node) : node.inputs, std::back_inserter(pending));
    }
  }
  return operands;
}

// Whether data decide a size of the node's results. The site's other operands could not follow such a size.
bool DecidesSize(const Node& node) {
  const auto has_unknown = [](const Value* value) {
    return value && (!value->type.shape || std::ranges::any_of(*value->type.shape, &Expr::HasUnknown));
  };
  return node.Is("Compress") ||
         (std::ranges::any_of(node.outputs, has_unknown) && std::ranges::none_of(node.inputs, has_unknown));
}

bool CanJoin(const Node* node) {
  return node && node->Subgraphs().empty() && IsDeterministic(*node) && !DecidesSize(*node);
}

// Whether a few nodes lead from one of the `sources` to the value.
bool FollowsFrom(const Value& value, const std::vector<const Value*>& sources) {
  std::vector<const Value*> reached = {&value};
  for (size_t i = 0; i < reached.size() && i < kMostTies; ++i) {
    if (i > 0 && std::ranges::count(sources, reached[i]) > 0) return true;
    if (!CanJoin(reached[i]->producer)) continue;
    std::ranges::copy_if(reached[i]->producer->inputs, std::back_inserter(reached),
                         [](const Value* input) { return input && !input->is_constant(); });
  }
  return false;
}

// An operand that only one side reads is most likely computed from the others, or they from it. The deepest
// such is taken apart first, until both sides start from the same values. Returns whether they do, leaving
// aside inputs that the second side has no more use for.
bool TieOperands(Site& site, DataFlow& flow) {
  for (int step = 0; step < kMostTies; ++step) {
    std::vector<const Value*> all = OperandsOfSide(site, true), one_sided;
    const std::vector<const Value*> before = all;
    std::ranges::copy(OperandsOfSide(site, false), std::back_inserter(all));
    std::erase_if(all, [&](const Value* value) { return !flow.IsData(*value); });
    std::ranges::copy_if(all, std::back_inserter(one_sided),
                         [&](const Value* value) { return std::ranges::count(all, value) == 1; });
    if (one_sided.empty()) return true;
    const Value* deepest = nullptr;
    for (const Value* value : all) {
      const bool is_tied = std::ranges::count(one_sided, value) > 0 || FollowsFrom(*value, one_sided);
      if (is_tied && (!deepest || flow.DepthOf(*value) > flow.DepthOf(*deepest))) deepest = value;
    }
    if (!deepest->producer || all.size() == 1) {
      return std::ranges::all_of(one_sided,
                                 [&](const Value* value) { return std::ranges::count(before, value); });
    }
    if (!CanJoin(deepest->producer)) return false;
    site.nodes.insert(deepest->producer);
  }
  return false;
}

// Walks up from an operand for as long as nodes limit what it can hold. The results of layers, norms and
// inputs can hold anything, and so can their sums, multiples and rearrangements.
class RangeContext {
 public:
  RangeContext(Site& site, DataFlow& flow) : site_(site), flow_(flow) {}

  void Add(const Value& value, int depth = 0) {
    if (!flow_.IsData(value) || IsFree(value, depth)) return;
    site_.nodes.insert(value.producer);
    for (const Value* input : value.producer->inputs) {
      if (input) Add(*input, depth + 1);
    }
  }

 private:
  bool IsFree(const Value& value, int depth) {
    const Node* node = value.producer;
    if (!CanJoin(node) || depth == kDeepestLimit || ++steps_ > kMostRangeSteps) return true;
    constexpr std::string_view kKeepRange[] = {"Add", "Sub",       "Neg",   "Mul",
                                               "Div", "Transpose", "Slice", "Split"};
    const bool is_square = node->inputs.size() == 2 && node->inputs[0] == node->inputs[1];
    const bool converts_floats = node->Is("Cast") && node->input(0)->type.element == value.type.element;
    const bool selects = node->op.starts_with("Gather") && flow_.IsData(*node->input(1));
    if (HasTrait(*node, kView) || converts_floats || selects ||
        (std::ranges::count(kKeepRange, node->op) > 0 && !is_square)) {
      return std::ranges::any_of(node->inputs, [&](const Value* input) {
        return input && IsFloat(input->type.element) && flow_.IsData(*input) && IsFree(*input, depth + 1);
      });
    }
    return !(HasTrait(*node, kElementwise) || HasTrait(*node, kMovement) || HasTrait(*node, kQuantization) ||
             node->op.starts_with("Reduce") || node->op.ends_with("Pool") || node->Is("Softmax") ||
             node->Is("Cast"));
  }

  Site& site_;
  DataFlow& flow_;
  int steps_ = 0;
};

// Integer arithmetic is traced to the model's inputs, which may hold any integers.
void AddIntegerSources(Site& site, const Value& value, int depth = 0) {
  const Node* node = value.producer;
  if (!node || !HasTrait(*node, kElementwise) || depth == kDeepestLimit) return;
  if (!site.nodes.insert(node).second) return;
  for (const Value* input : node->inputs) {
    if (input) AddIntegerSources(site, *input, depth + 1);
  }
}

}  // namespace

Site SiteOf(const Editor& editor, DataFlow& flow) {
  const Change& change = editor.pending();
  Site site{.before = GraphState(change)};
  site.claims.assign(change.replaced.begin(), change.replaced.end());
  if (!change.edits.empty()) AddEditedNodes(change, site);
  if (site.claims.empty()) return site;
  AddDyingNodes(change, flow, site);
  site.nodes.insert(change.added.begin(), change.added.end());
  site.nodes.insert(change.erased.begin(), change.erased.end());
  return site;
}

std::vector<const Value*> OperandsOf(const Site& site) {
  std::vector<const Value*> operands = OperandsOfSide(site, true);
  const std::unordered_set<const Value*> read_before(operands.begin(), operands.end());
  std::ranges::copy_if(OperandsOfSide(site, false), std::back_inserter(operands),
                       [&](const Value* value) { return !read_before.contains(value); });
  return operands;
}

bool AddContext(Site& site, DataFlow& flow) {
  const std::unordered_set<const Node*> own = site.nodes;
  if (!TieOperands(site, flow)) {
    site.nodes = own;
    return false;
  }
  const std::vector<const Value*> operands = OperandsOf(site);
  const auto is_data = [&](const Value* value) { return flow.IsData(*value); };
  const auto is_elementwise = [](const Node* node) { return HasTrait(*node, kElementwise); };
  const bool on_integers =
      std::ranges::none_of(operands, is_data) && std::ranges::all_of(site.nodes, is_elementwise);
  for (const Value* operand : operands)
    on_integers ? AddIntegerSources(site, *operand) : RangeContext(site, flow).Add(*operand);
  return true;
}

}  // namespace graphweld
