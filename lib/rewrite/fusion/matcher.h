// Matches a rule's pattern against the nodes that lead to a root, by backtracking over alternatives and the
// orders of commutative operands, and enforces the conditions that every rule must meet.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "rewrite/language/evaluator.h"
#include "rewrite/language/rule.h"

namespace graphweld {

struct MatchedNode {
  Node* node;
  bool shared;  // It may stay for other readers.
};

struct Match {
  Bindings bindings;
  std::vector<MatchedNode> nodes;  // The root first. A node that the pattern reaches twice is listed twice.
};

// The attempt that came nearest to a match.
struct Miss {
  std::vector<Node*> nodes;
  bool whole_pattern = false;  // The operators were all there.
  std::string reason;
  int progress = -1;
};

class Matcher {
 public:
  // Returns why the match is refused after all; empty to accept it.
  using Acceptor = std::function<std::string(Match&)>;

  explicit Matcher(const Model& model) : model_(model) {}

  // Offers each match that meets the rule's conditions until one is accepted. Fills `miss`, if given.
  bool Find(const Rule& rule, Node& root, const Acceptor& accept, Miss* miss = nullptr);
  // `value is pattern`: structure alone, whoever else reads the values.
  bool Resembles(const Rule& rule, const Bindings& bindings, const Term& pattern, const RuleValue& value);

 private:
  // What is left to match, as a list that lives on the stack.
  struct Goal {
    const Term* pattern;
    RuleValue value;
    bool shared = false;
    const Goal* next = nullptr;
    const Node* reader = nullptr;
    const Statement* statement = nullptr;  // The statement whose right-hand side is `pattern`.
  };

  bool Solve(const Goal* goal);
  bool SolveVariable(const Goal& goal);
  bool SolveOperator(const Goal& goal);
  bool SolveOperands(const Goal& goal, Node& node);
  bool SolveLiteral(const Goal& goal);
  bool MentionsEverything(const Term& pattern, const Node& node, size_t results);
  bool Finish();
  std::string Escape() const;
  bool MeetsConditions();
  void Bind(int slot, RuleValue value);
  void Unbind(size_t trail_size);
  // Records a near miss and returns false. `reason` is called only if the miss is the nearest so far.
  template <typename Reason>
  bool Failed(const Reason& reason, int stage = 0);

  const Model& model_;
  const Rule* rule_ = nullptr;
  const Acceptor* accept_ = nullptr;
  Miss* miss_ = nullptr;
  Match match_;
  std::vector<bool> bound_;
  std::vector<int> trail_;
  int steps_ = 0, solved_ = 0;
};

}  // namespace graphweld
