#include "ops/infer/input_dimensions.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/traversal.h"
#include "ops/infer/shape_equations.h"
#include "ops/schema/definition.h"
#include "support/text.h"
#include "symbolic/substitution.h"

namespace graphweld {
namespace {

struct SizeHash {
  size_t operator()(const Expr& size) const { return size.Hash(); }
};

// Sets of open sizes that nodes line up with each other, directly or through other sizes.
class CombinedSizes {
 public:
  void Add(const Node& node) {
    for (const ShapeEquation& equation : ShapeEquationsOf(node)) Join(equation.left, equation.right);
  }

  // Each set, in the order in which the nodes were added.
  std::map<int, std::vector<Expr>> Sets() {
    std::map<int, std::vector<Expr>> sets;
    for (int i = 0; i < std::ssize(sizes_); ++i) sets[Root(i)].push_back(sizes_[i]);
    return sets;
  }

 private:
  void Join(const Expr& a, const Expr& b) {
    if (a.is_constant() || b.is_constant() || a == b) return;
    const int first = Root(IndexOf(a)), second = Root(IndexOf(b));
    parents_[std::max(first, second)] = std::min(first, second);
  }

  int IndexOf(const Expr& size) {
    const auto [entry, is_new] = indices_.try_emplace(size, static_cast<int>(sizes_.size()));
    if (is_new) {
      sizes_.push_back(size);
      parents_.push_back(entry->second);
    }
    return entry->second;
  }

  int Root(int index) {
    while (parents_[index] != index) index = parents_[index] = parents_[parents_[index]];
    return index;
  }

  std::unordered_map<Expr, int, SizeHash> indices_;
  std::vector<Expr> sizes_;
  std::vector<int> parents_;
};

// A cache starts empty. It shows as an input that is only moved about before it is concatenated.
std::unordered_set<Expr, SizeHash> CacheLengths(const Model& model, const std::vector<Node*>& nodes) {
  std::unordered_set<Expr, SizeHash> lengths;
  std::vector<bool> moved_input(model.value_count());
  for (const Value* input : model.graph().inputs) moved_input[input->id] = true;
  const auto note = [&](const Value* value, int64_t axis) {
    if (value && moved_input[value->id] && axis >= -value->type.rank() && axis < value->type.rank())
      lengths.insert(value->type.dim(axis));
  };
  for (const Node* node : nodes) {
    if (node->Is("Concat")) {
      for (const Value* input : node->inputs) note(input, Op(*node).FindInt("axis").value_or(0));
    } else if (node->op.ends_with("Attention") && IsUnderstood(*node)) {
      for (const char* past : {"past", "past_key", "past_value"})
        note(node->input(Op(*node).InputIndex(past)), -2);
    } else if (node->input(0) && moved_input[node->input(0)->id] &&
               (HasTrait(*node, kMovement) || HasTrait(*node, kView) || node->Is("Cast"))) {
      for (const Value* output : node->outputs) {
        if (output) moved_input[output->id] = true;
      }
    }
  }
  return lengths;
}

std::set<std::string> DeclaredDimensionNames(const Model& model) {
  std::set<std::string> names;
  const auto add = [&](const Type& type) {
    for (int axis = 0; axis < type.rank(); ++axis) names.insert(type.dim(axis).symbol());
  };
  for (const Value* input : model.graph().inputs) add(input->declared);
  for (const OutputDeclaration& output : model.graph().output_declarations) add(output.declared);
  return names;
}

std::string TakeOwnName(const Value& input, int axis, std::set<std::string>& taken) {
  std::string name = StrCat(input.declared.dim(axis).symbol(), "_", input.name, "_", axis);
  while (!taken.insert(name).second) name += "_";
  return name;
}

}  // namespace

std::string OwnDimensionName(const Model& model, const Value& input, int axis) {
  std::set<std::string> taken = DeclaredDimensionNames(model);
  return TakeOwnName(input, axis, taken);
}

InputDimensions::InputDimensions(const Model& model) : model_(model) {
  std::set<std::string> taken = DeclaredDimensionNames(model);
  for (Value* input : model.graph().inputs) {
    for (int index = 0; index < input->declared.rank(); ++index) {
      if (input->declared.dim(index).is_constant()) continue;
      const std::string name = input->declared.dim(index).symbol();
      const int number = static_cast<int>(axes_.size());
      const bool repeats = by_symbol_.contains(name);
      axes_.push_back({input, index, name, repeats ? TakeOwnName(*input, index, taken) : name, number});
      if (!name.empty()) by_symbol_[axes_.back().symbol] = number;
      separate_groups_ += repeats;
    }
  }
}

int InputDimensions::GroupOf(int axis) const {
  while (axes_[axis].parent != axis) axis = axes_[axis].parent;
  return axis;
}

const InputDimensions::Axis* InputDimensions::FindAxis(const Expr& variable) const {
  const auto found = by_symbol_.find(variable.symbol());
  return found == by_symbol_.end() ? nullptr : &axes_[found->second];
}

void InputDimensions::SetInputTypes() const {
  for (Value* input : model_.graph().inputs) {
    input->type = input->declared;
    input->type.elements.reset();
  }
  for (const Axis& axis : axes_) {
    const int64_t lowest = axis.may_be_empty ? 0 : 1;
    (*axis.input->type.shape)[axis.index] = axis.name.empty()
                                                ? Expr::Unknown({lowest, kMaxDimension})
                                                : Expr::Symbol(axes_[GroupOf(axis.parent)].symbol, lowest);
  }
}

// Two combined sizes are equal if the names are right. Where that rests on just two groups of one name being
// equal, they are. A height times a width on both sides says nothing about either.
bool InputDimensions::JoinDiffering(const Expr& a, const Expr& b) {
  std::map<std::string, std::map<int, int>> sides;  // By name and group: 1 if in a, 2 if in b, 3 if in both.
  for (const int side : {1, 2}) {
    for (const Expr& variable : VariablesOf(side == 1 ? a : b)) {
      if (const Axis* axis = FindAxis(variable)) sides[axis->name][GroupOf(axis->parent)] |= side;
    }
  }
  bool joined = false;
  for (auto& [name, groups] : sides) {
    if (groups.size() > 2) std::erase_if(groups, [](const auto& group) { return group.second == 3; });
    if (groups.size() != 2 || (groups.begin()->second & groups.rbegin()->second) == 3) continue;
    axes_[groups.rbegin()->first].parent = groups.begin()->first;
    --separate_groups_;
    joined = true;
  }
  return joined;
}

bool InputDimensions::JoinCombinedAxes(const std::vector<Node*>& nodes) {
  CombinedSizes combined;
  for (const Node* node : nodes) combined.Add(*node);
  const auto as_declared = [&](const Expr& variable) {
    const Axis* axis = FindAxis(variable);
    return axis ? Expr::Symbol(axis->name, variable.Range().low) : variable;
  };
  bool joined = false;
  for (auto& [root, sizes] : combined.Sets()) {
    std::ranges::stable_partition(sizes, [](const Expr& size) { return !size.symbol().empty(); });
    std::unordered_map<Expr, Expr, SizeHash> first_alike;
    for (const Expr& size : sizes) {
      if (separate_groups_ == 0) return true;
      joined |=
          JoinDiffering(first_alike.try_emplace(Substituted(size, as_declared), size).first->second, size);
    }
  }
  return joined;
}

// A name that stands for the length of one cache may be 0 wherever it stands.
bool InputDimensions::MarkCacheLengths(const std::vector<Node*>& nodes) {
  const auto lengths = CacheLengths(model_, nodes);
  const auto is_length = [&](const Axis& axis) { return lengths.contains(axis.input->type.dim(axis.index)); };
  std::set<std::string> names;
  for (const Axis& axis : axes_) {
    if (!axis.name.empty() && is_length(axis)) names.insert(axis.name);
  }
  bool marked = false;
  for (Axis& axis : axes_) {
    if (is_length(axis) || names.contains(axis.name)) marked |= !std::exchange(axis.may_be_empty, true);
  }
  return marked;
}

bool InputDimensions::Learn() {
  if (axes_.empty()) return false;
  const std::vector<Node*> nodes = AllNodes(model_.graph());
  const bool marked = MarkCacheLengths(nodes);
  return (separate_groups_ > 0 && JoinCombinedAxes(nodes)) || marked;
}

}  // namespace graphweld
