// The representation of Expr. Private to this folder.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "symbolic/expr.h"
#include "symbolic/samples.h"

namespace graphweld {

// A factor that addition and multiplication cannot take apart.
struct Atom {
  enum Kind { kSymbol, kUnknown, kFloorDiv, kFloorMod, kMin, kMax, kBroadcast };

  Kind kind = kUnknown;
  Interval range;
  Expr left, right;  // The operands, from kFloorDiv on.
  std::string name;  // Of a symbol.
  int64_t id = 0;    // Of an unknown.
  Samples samples;   // Set by Polynomial::Make.
};
using AtomPointer = std::shared_ptr<const Atom>;

struct Summand {
  int64_t coefficient = 0;
  std::vector<AtomPointer> factors;  // Sorted. None for the constant term.
};

struct Polynomial {
  std::vector<Summand> terms;  // Sorted, the constant term last; no coefficient is zero.
  Interval range;
  Samples samples;
  uint64_t hash = 0;
  int weight = 0;              // Atoms, nested ones included.
  int64_t newest_unknown = 0;  // Its id; 0 without any.

  static Expr Make(std::vector<Summand> terms);  // In any order.
  static Expr Make(Atom atom);
  static std::vector<Summand> TermsOf(const Expr& expression);
  static int WeightOf(const Expr& expression) {
    return expression.polynomial_ ? expression.polynomial_->weight : 0;
  }
  static int64_t NewestUnknownOf(const Expr& expression) {
    return expression.polynomial_ ? expression.polynomial_->newest_unknown : 0;
  }
  static Samples SamplesOf(const Expr& expression) {
    const int64_t constant = expression.constant_;
    return expression.polynomial_ ? expression.polynomial_->samples : Samples{constant, constant, constant};
  }
  // The atom, when the expression is nothing else and is of this kind.
  static const Atom* AsAtom(const Expr& expression, Atom::Kind kind);
};

std::strong_ordering OrderAtoms(const AtomPointer& a, const AtomPointer& b);

}  // namespace graphweld
