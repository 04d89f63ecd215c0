#include "rewrite/fusion/matcher.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/schema/definition.h"
#include "ops/schema/op.h"
#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Kind = Term::Kind;

// A pattern can be written to backtrack without end. Built-in ones take a few hundred steps.
constexpr int kMaxSteps = 20000;
constexpr int kMaxDepth = 1000;
constexpr size_t kMaxCommutedOperands = 4;

// Whether an attribute says what leaving it out would say.
bool IsDefault(const Node& node, const Attribute& attribute) {
  const std::string& name = attribute.name;
  if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute.value)) {
    const auto all = [&](int64_t value) { return std::ranges::count(*list, value) == std::ssize(*list); };
    if (name == "strides" || name == "dilations") return all(1);
    if (name == "pads" || name == "output_padding") return all(0);
    if (name == "kernel_shape") return node.op.starts_with("Conv");  // The weights say it too.
  }
  const Schema* schema = SchemaOf(node);
  if (!schema) return false;
  const auto found = std::ranges::find(schema->defaults, name, &Attribute::name);
  if (found == schema->defaults.end()) return false;
  if (name != "axis" || !node.input(0)) return found->value == attribute.value;
  const Expr gap = AsExpr(FromAttribute(&found->value)) - AsExpr(FromAttribute(&attribute.value));
  const int rank = node.input(0)->type.rank();
  return gap == 0 || (rank > 0 && (gap == rank || gap == -rank) && node.op != "Flatten");
}

// The name of an operand that is still an attribute at the node's opset, such as the bounds of Clip.
std::string_view MovedOperand(const Node& node, size_t index) {
  if (index < node.inputs.size() || node.attributes.empty()) return {};
  const Schema* newest = FindSchema(node.op, kLastOpset);
  if (!newest || index >= newest->inputs.size()) return {};
  const std::string& name = newest->inputs[index];
  return name == "constant_value" ? std::string_view("value") : std::string_view(name);
}

RuleValue ReadOperand(const Node& node, size_t index) {
  if (Value* input = node.input(index)) return input;
  const std::string_view name = MovedOperand(node, index);
  return name.empty() ? RuleValue() : FromAttribute(node.FindAttribute(name));
}

// Spares most nodes the cost of a goal.
bool CouldMatch(const Rule& rule, const Term& pattern, const Value* value) {
  if (!value) return true;
  if (pattern.constant) return value->is_constant();
  switch (pattern.kind) {
    case Kind::kOperator:
      return value->producer && value->producer->op == pattern.text;
    case Kind::kChoice:
      return CouldMatch(rule, pattern.operands[0], value) || CouldMatch(rule, pattern.operands[1], value);
    case Kind::kVariable: {
      const int definition = rule.definitions[pattern.slot];
      const Term* term = definition < 0 ? nullptr : &rule.match[definition].term;
      return !term || term->kind != Kind::kOperator || CouldMatch(rule, *term, value);
    }
    case Kind::kWildcard:
      return true;
    default:
      return value->is_constant();
  }
}

std::string Place(const Term& pattern, const Node* reader) {
  if (!reader) return "";
  return StrCat(pattern.parameter_name.empty() ? "an operand" : pattern.parameter_name, " of ", reader->op,
                " '", reader->Label(), "' ");
}

// A rule may count axes from the end.
RuleValue CountAxesFromFront(RuleValue axes, const Term& pattern, const Node* reader) {
  if (!reader || (pattern.parameter_name != "axis" && pattern.parameter_name != "axes")) return axes;
  const Value* data = reader->op == "Unsqueeze" ? reader->output() : reader->input(0);
  const int rank = std::max(data ? data->type.rank() : 0, 0);
  const auto from_front = [&](Expr& axis) { axis = ProvenLess(axis, 0) ? axis + rank : axis; };
  if (auto* axis = std::get_if<Expr>(&axes)) from_front(*axis);
  if (auto* list = std::get_if<std::vector<Expr>>(&axes)) std::ranges::for_each(*list, from_front);
  return axes;
}

// Runs `action`, and returns why it could not be finished.
template <typename Action>
std::string Attempt(const Action& action) {
  try {
    action();
  } catch (const Refusal& refusal) {
    return refusal.reason;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return error.what();
  }
  return "";
}

}  // namespace

template <typename Reason>
bool Matcher::Failed(const Reason& reason, int stage) {
  if (!miss_) return false;
  const int progress = stage > 0 ? kMaxSteps + stage : static_cast<int>(match_.nodes.size()) * 16 + solved_;
  if (progress <= miss_->progress) return false;
  *miss_ = {{}, stage > 0, reason(), progress};
  for (const MatchedNode& matched : match_.nodes) miss_->nodes.push_back(matched.node);
  return false;
}

void Matcher::Bind(int slot, RuleValue value) {
  match_.bindings[slot] = std::move(value);
  bound_[slot] = true;
  trail_.push_back(slot);
}

void Matcher::Unbind(size_t trail_size) {
  for (; trail_.size() > trail_size; trail_.pop_back()) {
    match_.bindings[trail_.back()] = {};
    bound_[trail_.back()] = false;
  }
}

bool Matcher::Find(const Rule& rule, Node& root, const Acceptor& accept, Miss* miss) {
  if (!root.output()) return false;
  rule_ = &rule;
  accept_ = &accept;
  miss_ = miss;
  steps_ = 0;
  Unbind(0);
  if (match_.bindings.size() < rule.definitions.size()) {
    match_.bindings.resize(rule.definitions.size());
    bound_.resize(rule.definitions.size());
  }
  match_.nodes.clear();
  const Statement& last = rule.match.back();
  Bind(last.slots[0], root.output());
  const Goal goal{.pattern = &last.term, .value = root.output()};
  return Solve(&goal);
}

bool Matcher::Resembles(const Rule& rule, const Bindings& bindings, const Term& pattern,
                        const RuleValue& value) {
  rule_ = &rule;
  match_.bindings = bindings;
  for (const RuleValue& binding : bindings) bound_.push_back(!IsAbsent(binding));
  const Goal goal{.pattern = &pattern, .value = value};
  return Solve(&goal);
}

bool Matcher::Solve(const Goal* goal) {
  if (!goal) return Finish();
  if (++steps_ > kMaxSteps || solved_ > kMaxDepth) return false;
  const Term& pattern = *goal->pattern;
  const bool absent = IsAbsent(goal->value), is_operand = pattern.parameter_name.empty();
  if (absent && is_operand && !pattern.optional && pattern.kind != Kind::kChoice) {
    return Failed([&] { return Place(pattern, goal->reader) + "is left out"; });
  }
  if (pattern.constant && std::holds_alternative<Value*>(goal->value) && !FindConstant(goal->value)) {
    return Failed([&] { return StrCat(Describe(goal->value), " is not a constant"); });
  }
  ++solved_;
  bool found = false;
  if (pattern.kind == Kind::kVariable) {
    found = SolveVariable(*goal);
  } else if (pattern.kind == Kind::kWildcard || (absent && pattern.optional)) {
    found = Solve(goal->next);
  } else if (pattern.kind == Kind::kChoice) {
    Goal alternative = *goal;
    alternative.shared |= pattern.shared;
    for (size_t i = 0; i < pattern.operands.size() && !found; ++i) {
      alternative.pattern = &pattern.operands[i];
      found = Solve(&alternative);
    }
  } else {
    found = pattern.kind == Kind::kOperator ? SolveOperator(*goal) : SolveLiteral(*goal);
  }
  --solved_;
  return found;
}

bool Matcher::SolveVariable(const Goal& goal) {
  const Term& pattern = *goal.pattern;
  if (bound_[pattern.slot]) {
    bool equal = false;
    Attempt([&] { equal = Equal(match_.bindings[pattern.slot], goal.value); });
    return equal ? Solve(goal.next) : Failed([&] {
      return StrCat(Place(pattern, goal.reader), "is ", Describe(goal.value), ", but ", pattern.text, " is ",
                    Describe(match_.bindings[pattern.slot]));
    });
  }
  const size_t trail_size = trail_.size();
  Bind(pattern.slot, goal.value);
  const int definition = rule_->definitions[pattern.slot];
  Goal defined = goal;
  if (definition >= 0) {
    defined.statement = &rule_->match[definition];
    defined.pattern = &defined.statement->term;
    defined.shared |= pattern.shared;
  }
  if (Solve(definition >= 0 && !IsAbsent(goal.value) ? &defined : goal.next)) return true;
  Unbind(trail_size);
  return false;
}

bool Matcher::SolveLiteral(const Goal& goal) {
  const Term& pattern = *goal.pattern;
  RuleValue wanted;
  bool equal = false;
  Attempt([&] {
    const bool near = pattern.kind == Kind::kNear;
    wanted = Evaluator(model_, *rule_, match_.bindings).Evaluate(near ? pattern.operands[0] : pattern);
    wanted = CountAxesFromFront(std::move(wanted), pattern, goal.reader);
    equal = near ? Near(goal.value, AsNumber(wanted)) : Equal(goal.value, wanted);
  });
  return equal ? Solve(goal.next) : Failed([&] {
    return StrCat(Place(pattern, goal.reader), "is ", Describe(goal.value), ", not ", Describe(wanted));
  });
}

bool Matcher::MentionsEverything(const Term& pattern, const Node& node, size_t results) {
  const auto unmentioned = [&](std::string_view what) {
    return Failed([&] {
      return StrCat(node.op, " '", node.Label(), "' has ", what, ", which the rule does not mention");
    });
  };
  const auto mentions = [&](std::string_view name) {
    return std::ranges::find(pattern.parameters, name, &Term::parameter_name) != pattern.parameters.end();
  };
  for (size_t i = results; i < node.outputs.size(); ++i) {
    // Up to opset 13 it is the number of results that puts BatchNormalization into training mode.
    const Value* output = node.outputs[i];
    if (output && (!output->uses.empty() || node.op == "BatchNormalization"))
      return unmentioned("a further result");
  }
  for (size_t i = pattern.operands.size(); i < node.inputs.size(); ++i) {
    const Schema* schema = node.inputs[i] ? SchemaOf(node) : nullptr;
    if (node.inputs[i] && !(schema && i < schema->inputs.size() && mentions(schema->inputs[i]))) {
      return unmentioned("a further operand");
    }
  }
  if (pattern.any_parameters) return true;
  for (const Attribute& attribute : node.attributes) {
    bool covered = mentions(attribute.name) || (attribute.name == "value" && mentions("constant_value"));
    for (size_t i = 0; i < pattern.operands.size(); ++i) covered |= MovedOperand(node, i) == attribute.name;
    if (!covered && !IsDefault(node, attribute)) return unmentioned(StrCat("the attribute ", attribute.name));
  }
  return true;
}

bool Matcher::SolveOperator(const Goal& goal) {
  const Term& pattern = *goal.pattern;
  Value* const* value = std::get_if<Value*>(&goal.value);
  Node* node = value ? (*value)->producer : nullptr;
  const size_t results = goal.statement ? goal.statement->slots.size() : 1;
  if (!node || !node->Is(pattern.text) || (*value)->output_index >= results) {
    return Failed([&] {
      return StrCat(Place(pattern, goal.reader),
                    node ? "comes from " + node->op : "is " + Describe(goal.value), ", where the rule has ",
                    pattern.text);
    });
  }
  const size_t trail_size = trail_.size();
  match_.nodes.push_back({node, goal.shared || pattern.shared});
  bool fits = true;
  for (size_t i = 0; results > 1 && i < results; ++i) {
    const int slot = goal.statement->slots[i];
    if (!bound_[slot] && node->output(i)) Bind(slot, node->output(i));
    fits = fits && bound_[slot] && Equal(match_.bindings[slot], node->output(i));
  }
  if (fits && SolveOperands(goal, *node)) return true;
  match_.nodes.pop_back();
  Unbind(trail_size);
  return false;
}

bool Matcher::SolveOperands(const Goal& goal, Node& node) {
  const Term& pattern = *goal.pattern;
  const size_t count = pattern.operands.size();
  const bool commutes = pattern.commutative && count == node.inputs.size() && count <= kMaxCommutedOperands;
  size_t order[kMaxCommutedOperands] = {0, 1, 2, 3};
  const auto source = [&](size_t i) { return commutes ? order[i] : i; };
  do {
    bool possible = true;
    for (size_t i = 0; i < count && possible && !miss_; ++i) {
      possible = CouldMatch(*rule_, pattern.operands[i], node.input(source(i)));
    }
    if (!possible) continue;
    if (!MentionsEverything(pattern, node, goal.statement ? goal.statement->slots.size() : 1)) return false;
    std::vector<Goal> goals;
    goals.reserve(count + pattern.parameters.size());
    const std::string unreadable = Attempt([&] {
      for (size_t i = 0; i < count; ++i)
        goals.push_back({&pattern.operands[i], ReadOperand(node, source(i))});
      for (const Term& parameter : pattern.parameters) {
        goals.push_back({&parameter, ReadParameter(node, parameter.parameter_name)});
      }
    });
    if (!unreadable.empty()) return Failed([&] { return unreadable; });
    const Goal* next = goal.next;
    for (auto operand = goals.rbegin(); operand != goals.rend(); next = &*operand++) {
      operand->shared = match_.nodes.back().shared;
      operand->next = next;
      operand->reader = &node;
    }
    if (Solve(next)) return true;
  } while (commutes && std::next_permutation(order, order + count));
  return false;
}

std::string Matcher::Escape() const {
  const Node& root = *match_.nodes.front().node;
  const auto is_matched = [&](const Use& use) {
    return std::ranges::find(match_.nodes, use.node, &MatchedNode::node) != match_.nodes.end();
  };
  for (const auto& [node, shared] : match_.nodes) {
    if (!IsDeterministic(*node)) return StrCat(node->op, " '", node->Label(), "' may be random");
    if (shared || node == &root) continue;
    if (node->graph != root.graph) return StrCat('\'', node->Label(), "' lies outside the subgraph");
    for (const Value* output : node->outputs) {
      if (!output) continue;
      const auto outside = std::ranges::find_if_not(output->uses, is_matched);
      if (outside == output->uses.end()) continue;
      if (outside->node->is_sink()) return StrCat('\'', output->name, "' is an output of the graph");
      return StrCat('\'', output->name, "' is also read by ", outside->node->op, " '", outside->node->Label(),
                    '\'');
    }
  }
  return "";
}

bool Matcher::MeetsConditions() {
  Evaluator evaluator(model_, *rule_, match_.bindings);
  int stage = 1;
  for (const Statement& condition : rule_->conditions) {
    bool holds = true;
    const std::string trouble = Attempt([&] {
      if (condition.slots.empty()) {
        holds = IsTrue(evaluator.Evaluate(condition.term));
      } else {
        evaluator.Assign(condition);
      }
    });
    ++stage;
    if (!trouble.empty())
      return Failed([&] { return StrCat("in '", condition.text, "': ", trouble); }, stage);
    if (!holds) return Failed([&] { return StrCat('\'', condition.text, "' does not hold"); }, stage);
  }
  return true;
}

bool Matcher::Finish() {
  if (!accept_) return true;
  if (const std::string escape = Escape(); !escape.empty()) return Failed([&] { return escape; }, 1);
  const bool meets = MeetsConditions();
  const std::string refusal = meets ? (*accept_)(match_) : "";
  for (const auto* section : {&rule_->conditions, &rule_->replace}) {
    for (const Statement& statement : *section) {
      for (int slot : statement.slots) match_.bindings[slot] = {};
    }
  }
  if (!meets) return false;
  return refusal.empty() || Failed([&] { return refusal; }, kMaxSteps);
}

}  // namespace graphweld
