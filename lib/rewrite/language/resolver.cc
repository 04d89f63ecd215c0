#include "rewrite/language/resolver.h"

#include <algorithm>
#include <utility>

#include "ops/schema/definition.h"
#include "rewrite/language/functions.h"
#include "rewrite/language/lexer.h"
#include "support/text.h"

namespace graphweld {
namespace {

using Kind = Term::Kind;

// Patterns that call patterns can grow exponentially.
constexpr int kMaxTermsInRule = 2000;
constexpr int kMaxTermsInFile = 400000;

void AddOnce(std::vector<std::string>& names, const std::string& name) {
  if (std::ranges::find(names, name) == names.end()) names.push_back(name);
}

// False unless every alternative is an operator.
bool CollectRoots(const Term& term, std::vector<std::string>& roots) {
  if (term.kind == Kind::kChoice) {
    return CollectRoots(term.operands[0], roots) && CollectRoots(term.operands[1], roots);
  }
  AddOnce(roots, term.text);
  return term.kind == Kind::kOperator;
}

void MarkReached(const Rule& rule, const Term& term, std::vector<bool>& reached) {
  for (const Term& operand : term.operands) MarkReached(rule, operand, reached);
  for (const Term& parameter : term.parameters) MarkReached(rule, parameter, reached);
  const int statement = term.kind == Kind::kVariable ? rule.definitions[term.slot] : -1;
  if (statement < 0 || reached[statement]) return;
  reached[statement] = true;
  MarkReached(rule, rule.match[statement].term, reached);
}

// Puts `replacement` in the place of `term`, with the marks that were written on that.
void Overwrite(Term& term, Term replacement) {
  replacement.constant |= term.constant;
  replacement.optional |= term.optional;
  replacement.shared |= term.shared;
  replacement.parameter_name = std::move(term.parameter_name);
  term = std::move(replacement);
}

}  // namespace

std::string Suggestion(const std::string& name, std::span<const std::string> candidates) {
  const std::string nearest = NearestName(name, candidates);
  return nearest.empty() ? "" : StrCat(" (did you mean ", nearest, "?)");
}

void Resolver::Reject(const Term& term, const std::string& message) const {
  FailAt(path_, term.position, message);
}

const NamedPattern* Resolver::FindPattern(const std::string& name) const {
  for (const NamedPattern& pattern : own_) {
    if (pattern.name == name && &pattern != expanding_) return &pattern;
  }
  const auto found = std::ranges::find(library_, name, &NamedPattern::name);
  return found == library_.end() ? nullptr : &*found;
}

void Resolver::Spend(const Term& term, int depth) {
  if (++terms_ > kMaxTermsInRule || ++terms_in_file_ > kMaxTermsInFile || depth > kMaxTermDepth) {
    Reject(term, "too large once the named patterns are expanded");
  }
}

void Resolver::Substitute(Term& term, const NamedPattern& pattern, const Term& call, int depth) {
  term.position = call.position;
  Spend(term, depth);
  if (term.kind == Kind::kVariable) {
    const size_t index = std::ranges::find(pattern.parameters, term.text) - pattern.parameters.begin();
    Overwrite(term, call.operands[index]);
    ExpandCalls(term, depth);
    return;
  }
  for (Term& operand : term.operands) Substitute(operand, pattern, call, depth + 1);
  for (Term& parameter : term.parameters) Substitute(parameter, pattern, call, depth + 1);
}

void Resolver::ExpandCalls(Term& term, int depth) {
  Spend(term, depth);
  if (term.kind == Kind::kVariable && expanding_ && !std::ranges::count(expanding_->parameters, term.text)) {
    Reject(term, StrCat('\'', term.text, "' is not a parameter of ", expanding_->name));
  }
  const NamedPattern* pattern = term.kind == Kind::kCall ? FindPattern(term.text) : nullptr;
  if (!pattern) {
    for (Term& operand : term.operands) ExpandCalls(operand, depth + 1);
    for (Term& parameter : term.parameters) ExpandCalls(parameter, depth + 1);
    return;
  }
  if (term.operands.size() != pattern->parameters.size() || !term.parameters.empty()) {
    Reject(term, StrCat("the pattern is ", pattern->name, '(', Join(pattern->parameters, ", "), ')'));
  }
  Term body = pattern->body;
  Substitute(body, *pattern, term, depth);
  Overwrite(term, std::move(body));
}

void Resolver::Expand(NamedPattern& pattern) {
  terms_ = 0;
  expanding_ = &pattern;
  if (std::ranges::count(own_, pattern.name, &NamedPattern::name) > 1 || FindRuleFunction(pattern.name)) {
    Reject(pattern.body, StrCat("there is a pattern or a function named ", pattern.name, " already"));
  }
  if (pattern.name[0] < 'a') Reject(pattern.body, "a pattern's name starts with a lower-case letter");
  ExpandCalls(pattern.body, 0);
  expanding_ = nullptr;
}

int Resolver::SlotOf(const std::string& name) const {
  const auto found = std::ranges::find(variables_, name);
  return found == variables_.end() ? -1 : static_cast<int>(found - variables_.begin());
}

int Resolver::Declare(const std::string& name, SourcePosition position) {
  if (name != "_" && SlotOf(name) >= 0) FailAt(path_, position, StrCat('\'', name, "' is defined twice"));
  variables_.push_back(name);
  return static_cast<int>(variables_.size()) - 1;
}

void Resolver::ResolvePattern(Term& term, bool is_parameter) {
  switch (term.kind) {
    case Kind::kVariable:
      term.slot = SlotOf(term.text);
      if (term.slot < 0) term.slot = Declare(term.text, term.position);
      return;
    case Kind::kOperator:
      if (is_parameter) Reject(term, "an attribute cannot be matched by an operator");
      if (const Operator* op = FindOperator(term.text)) term.commutative = op->traits & kCommutative;
      for (Term& parameter : term.parameters) ResolvePattern(parameter, true);
      [[fallthrough]];
    case Kind::kChoice:
      for (Term& operand : term.operands) ResolvePattern(operand, is_parameter);
      return;
    case Kind::kList:
    case Kind::kNear:
      for (Term& operand : term.operands) ResolveExpression(operand, nullptr);
      return;
    case Kind::kInteger:
    case Kind::kNumber:
    case Kind::kString:
    case Kind::kWildcard:
      return;
    default:
      Reject(term, StrCat('\'', term.text, "' is no operator or named pattern; conditions go under 'where'"));
  }
}

void Resolver::ResolveCall(Term& term, Rule* builds) {
  term.function = FindRuleFunction(term.text);
  term.slot = SlotOf(term.text);
  if (!term.function && term.slot >= 0) {
    if (!builds) Reject(term, "nodes can be made only under 'replace'");
    term.kind = Kind::kRemake;
    return;
  }
  if (!term.function) {
    std::vector<std::string> names;
    for (const RuleFunction& function : AllRuleFunctions()) names.emplace_back(function.name);
    Reject(term, StrCat("there is no function named ", term.text, Suggestion(term.text, names)));
  }
  const int count = static_cast<int>(term.operands.size());
  if (count < term.function->fewest_arguments || count > term.function->most_arguments ||
      !term.parameters.empty()) {
    Reject(term, StrCat("wrong arguments: the function is ", term.function->signature));
  }
  if (term.function->builds && !builds) Reject(term, StrCat(term.text, " can be used only under 'replace'"));
}

void Resolver::ResolveExpression(Term& term, Rule* builds) {
  if (term.constant || term.optional || term.shared || term.any_parameters || term.kind == Kind::kChoice ||
      term.kind == Kind::kNear) {
    Reject(term, "'const', 'shared', '?', '|', '~' and '...' belong in patterns");
  }
  if (term.kind == Kind::kIs) {
    ResolveExpression(term.operands[0], builds);
    const size_t outer = variables_.size();
    ResolvePattern(term.operands[1]);
    std::fill(variables_.begin() + outer, variables_.end(), "");  // Its new names are its own.
    return;
  }
  if (term.kind == Kind::kVariable) {
    term.slot = SlotOf(term.text);
    if (term.slot < 0)
      Reject(term, StrCat('\'', term.text, "' is not defined", Suggestion(term.text, variables_)));
  } else if (term.kind == Kind::kCall) {
    ResolveCall(term, builds);
  } else if (term.kind == Kind::kOperator) {
    if (!builds) Reject(term, "nodes can be made only under 'replace'");
    AddOnce(builds->writes, term.text);
  }
  for (Term& operand : term.operands) ResolveExpression(operand, builds);
  for (Term& parameter : term.parameters) ResolveExpression(parameter, builds);
}

void Resolver::ResolveMatch(Rule& rule) {
  for (size_t i = 0; i < rule.match.size(); ++i) {
    Statement& statement = rule.match[i];
    for (const std::string& name : statement.names) {
      statement.slots.push_back(Declare(name, statement.term.position));
      rule.definitions.push_back(static_cast<int>(i));
    }
  }
  for (Statement& statement : rule.match) ResolvePattern(statement.term);
  rule.definitions.resize(variables_.size(), -1);

  const Statement& root = rule.match.back();
  if (!CollectRoots(root.term, rule.roots) || root.names.size() != 1) {
    Reject(root.term, "the last line of 'match' must be an operator with one result");
  }
  std::vector<bool> reached(rule.match.size());
  MarkReached(rule, root.term, reached);
  if (reached.back()) Reject(root.term, StrCat('\'', root.names[0], "' depends on itself"));
  for (size_t i = 0; i + 1 < rule.match.size(); ++i) {
    if (reached[i]) continue;
    Reject(rule.match[i].term, StrCat('\'', rule.match[i].names[0], "' does not lead to '", root.names[0],
                                      "', the last line of 'match'"));
  }
}

void Resolver::ResolveAssignment(Statement& statement, Rule* builds) {
  ResolveExpression(statement.term, builds);
  if (statement.names.size() > 1 && statement.term.kind != Kind::kOperator) {
    Reject(statement.term, "only an operator has several results");
  }
  for (const std::string& name : statement.names) {
    // The replacement may use the names of the match anew.
    if (const int slot = SlotOf(name); builds && slot >= 0) variables_[slot].clear();
    statement.slots.push_back(Declare(name, statement.term.position));
  }
}

void Resolver::Resolve(Rule& rule) {
  terms_ = 0;
  variables_.clear();
  for (auto* section : {&rule.match, &rule.conditions, &rule.replace}) {
    for (Statement& statement : *section) ExpandCalls(statement.term, 0);
  }
  ResolveMatch(rule);
  for (Statement& statement : rule.conditions) ResolveAssignment(statement, nullptr);
  for (Statement& statement : rule.replace) ResolveAssignment(statement, &rule);
  if (rule.replace.back().names != rule.match.back().names) {
    Reject(rule.replace.back().term, StrCat("the last line of 'replace' must define '",
                                            rule.match.back().names[0], "', as 'match' does"));
  }
  rule.definitions.resize(variables_.size(), -1);
}

}  // namespace graphweld
