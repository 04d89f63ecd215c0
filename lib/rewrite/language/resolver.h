// Gives the names in a parsed rule their meaning: expands named patterns, numbers the variables, finds the
// functions, and refuses what cannot stand where it does. Every method throws kInput with the position.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "rewrite/language/rule.h"

namespace graphweld {

inline constexpr int kMaxTermDepth = 64;

class Resolver {
 public:
  Resolver(const std::string& path, std::span<const NamedPattern> library,
           const std::vector<NamedPattern>& own)
      : path_(path), library_(library), own_(own) {}

  // For the last of `own`: expands the patterns that it calls.
  void Expand(NamedPattern& pattern);
  void Resolve(Rule& rule);

 private:
  const NamedPattern* FindPattern(const std::string& name) const;
  void ExpandCalls(Term& term, int depth);
  void Substitute(Term& term, const NamedPattern& pattern, const Term& call, int depth);
  void Spend(const Term& term, int depth);
  int SlotOf(const std::string& name) const;
  int Declare(const std::string& name, SourcePosition position);
  void ResolveMatch(Rule& rule);
  void ResolveAssignment(Statement& statement, Rule* builds);
  void ResolvePattern(Term& term, bool is_parameter = false);
  void ResolveExpression(Term& term, Rule* builds);
  void ResolveCall(Term& term, Rule* builds);
  [[noreturn]] void Reject(const Term& term, const std::string& message) const;

  const std::string& path_;
  std::span<const NamedPattern> library_;
  const std::vector<NamedPattern>& own_;
  const NamedPattern* expanding_ = nullptr;
  std::vector<std::string> variables_;  // By slot.
  int terms_ = 0;                       // In the rule or pattern at hand.
  int terms_in_file_ = 0;
};

// " (did you mean X?)", or nothing.
std::string Suggestion(const std::string& name, std::span<const std::string> candidates);

}  // namespace graphweld
