// The operations that are not polynomial, simplified as they are built, and the proofs.
#include "symbolic/expr.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "support/text.h"
#include "symbolic/polynomial.h"

namespace graphweld {
namespace {

// A proof replaces at most this many atoms by their bounds in a row, and tries this many in all. The choices
// multiply, so depth alone would allow tens of thousands of tries.
constexpr int kProofDepth = 4, kProofSteps = 48;

// For b > 0.
int64_t Floor(int64_t a, int64_t b) { return a / b - (a % b < 0); }

Expr MakeAtom(Atom::Kind kind, const Expr& a, const Expr& b, Interval range) {
  return Polynomial::Make(Atom{.kind = kind, .range = range, .left = a, .right = b});
}

Expr MakeSymmetricAtom(Atom::Kind kind, const Expr& a, const Expr& b, Interval range) {
  return Expr::Order(a, b) < 0 ? MakeAtom(kind, a, b, range) : MakeAtom(kind, b, a, range);
}

// a = divisor * quotient + remainder, where the remainder's constant term lies in [0, divisor).
std::pair<Expr, Expr> SplitMultiples(const Expr& a, int64_t divisor) {
  std::vector<Summand> quotient, remainder;
  for (Summand& term : Polynomial::TermsOf(a)) {
    const int64_t rest = term.coefficient % divisor;
    if (term.factors.empty()) {
      quotient.push_back({Floor(term.coefficient, divisor)});
      remainder.push_back({rest < 0 ? rest + divisor : rest});
    } else if (rest == 0) {
      quotient.push_back({term.coefficient / divisor, std::move(term.factors)});
    } else {
      remainder.push_back(std::move(term));
    }
  }
  return {Polynomial::Make(std::move(quotient)), Polynomial::Make(std::move(remainder))};
}

Expr FloorDivByPositive(const Expr& a, int64_t divisor) {
  if (a.is_constant()) return Floor(*a.constant(), divisor);
  const auto [quotient, remainder] = SplitMultiples(a, divisor);
  int64_t common = divisor, offset = 0;
  for (const Summand& term : Polynomial::TermsOf(remainder)) {
    if (term.factors.empty()) {
      offset = term.coefficient;
    } else {
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  if (common > 1)
    return quotient + FloorDivByPositive(SplitMultiples(remainder, common).first, divisor / common);
  // floor((floor(x / c) + k) / d) = floor((x + k c) / (c d)), which keeps a tower of strides flat.
  const Expr variable = remainder - offset;
  if (const Atom* inner = Polynomial::AsAtom(variable, Atom::kFloorDiv);
      inner && inner->right.Range().low > 0) {
    return quotient + FloorDiv(inner->left + inner->right * offset, inner->right * divisor);
  }
  Interval range = remainder.Range();
  if (range.low != kEverything.low) range.low = Floor(range.low, divisor);
  if (range.high != kEverything.high) range.high = Floor(range.high, divisor);
  return quotient + MakeAtom(Atom::kFloorDiv, remainder, divisor, range);
}

bool ProveNonNegative(const Expr& value, int depth, int& steps_left);

// Proves rest + coefficient * atom >= 0 by putting a bound of the atom in its place.
bool ProveByBound(const Expr& rest, int64_t coefficient, const Atom& atom, int depth, int& steps_left) {
  const auto holds_at = [&](const Expr& bound) {
    return ProveNonNegative(rest + bound * coefficient, depth, steps_left);
  };
  const bool is_max = atom.kind == Atom::kMax || (atom.kind == Atom::kBroadcast &&
                                                  atom.left.Range().low > 0 && atom.right.Range().low > 0);
  if (is_max || atom.kind == Atom::kMin) {
    return is_max == (coefficient > 0) ? holds_at(atom.left) || holds_at(atom.right)
                                       : holds_at(atom.left) && holds_at(atom.right);
  }
  if (atom.kind == Atom::kFloorDiv && atom.right.is_constant() && atom.right.Range().low > 0) {
    // x - d < d floor(x / d) <= x, and an integer above -1 is not negative.
    const Expr multiple = coefficient > 0 ? atom.left - atom.right + 1 : atom.left;
    return ProveNonNegative(rest * atom.right + multiple * coefficient + atom.right - 1, depth, steps_left);
  }
  return false;
}

bool HasNegativeSample(const Expr& value) {
  return std::ranges::any_of(Polynomial::SamplesOf(value),
                             [](const std::optional<int64_t>& sample) { return sample.value_or(0) < 0; });
}

bool ProveNonNegative(const Expr& value, int depth, int& steps_left) {
  const Interval range = value.Range();
  if (range.low >= 0) return true;
  if (range.high < 0 || depth == 0 || HasNegativeSample(value)) return false;
  for (const Summand& term : Polynomial::TermsOf(value)) {
    if (term.factors.empty() || (term.factors.size() == 1 && term.factors[0]->kind < Atom::kFloorDiv))
      continue;
    if (--steps_left < 0) return false;
    const Expr rest = value - Polynomial::Make({term});
    if (term.factors.size() == 1) {
      if (ProveByBound(rest, term.coefficient, *term.factors[0], depth - 1, steps_left)) return true;
    } else if (term.coefficient > 0 && std::ranges::all_of(term.factors, [](const AtomPointer& atom) {
                 return atom->range.low > 0;
               })) {
      // A product of positive factors is at least each of them.
      for (const AtomPointer& atom : term.factors) {
        if ((rest + Polynomial::Make({Summand{term.coefficient, {atom}}})).Range().low >= 0) return true;
      }
    }
  }
  return false;
}

// Whether `whole` is already broadcast with `part`.
bool Absorbs(const Expr& whole, const Expr& part) {
  const Atom* atom = Polynomial::AsAtom(whole, Atom::kBroadcast);
  return whole == part || (atom && (Absorbs(atom->left, part) || Absorbs(atom->right, part)));
}

std::optional<Summand> DivideTerm(Summand term, const Summand& divisor) {
  if (term.coefficient == kEverything.low || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomPointer& factor : divisor.factors) {
    const auto found = std::ranges::find_if(
        term.factors, [&](const AtomPointer& atom) { return OrderAtoms(atom, factor) == 0; });
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

}  // namespace

std::optional<Expr> ExactDiv(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  if (b == 1) return a;
  // Long division: terms are sorted by a monomial order, so each step cancels the leading one for good.
  const Summand leading = Polynomial::TermsOf(b).front();
  Expr quotient = 0, remainder = a;
  for (int step = 0; step < 32 && remainder != 0; ++step) {
    const std::optional<Summand> term = DivideTerm(Polynomial::TermsOf(remainder).front(), leading);
    if (!term) return std::nullopt;
    const Expr part = Polynomial::Make({*term});
    quotient = quotient + part;
    remainder = remainder - part * b;
  }
  return remainder == 0 ? std::optional(quotient) : std::nullopt;
}

Expr FloorDiv(const Expr& a, const Expr& b) {
  if (const auto divisor = b.constant()) {
    if (*divisor == 0 || *divisor == kEverything.low) return Expr::Unknown(kEverything);
    return *divisor > 0 ? FloorDivByPositive(a, *divisor) : FloorDivByPositive(-a, -*divisor);
  }
  if (const auto quotient = ExactDiv(a, b)) return *quotient;
  const bool natural = a.Range().low >= 0 && b.Range().low >= 0;
  return MakeAtom(Atom::kFloorDiv, a, b, natural ? Interval{0, a.Range().high} : kEverything);
}

Expr CeilDiv(const Expr& a, const Expr& b) { return FloorDiv(a - 1, b) + 1; }

Expr FloorMod(const Expr& a, const Expr& b) {
  if (b == 0 || b == kEverything.low) return Expr::Unknown(kEverything);
  if (b.Range().high < 0) return -FloorMod(-a, -b);
  if (ExactDiv(a, b)) return 0;
  const Expr rest = b.is_constant() ? SplitMultiples(a, *b.constant()).second : a;
  if (ProvenLessEqual(0, rest) && ProvenLess(rest, b)) return rest;
  return MakeAtom(Atom::kFloorMod, rest, b,
                  b.Range().low >= 0 ? Interval{0, b.Range().high - 1} : kEverything);
}

Expr Min(const Expr& a, const Expr& b) {
  if (ProvenLessEqual(a, b)) return a;
  if (ProvenLessEqual(b, a)) return b;
  const Interval x = a.Range(), y = b.Range();
  return MakeSymmetricAtom(Atom::kMin, a, b, {std::min(x.low, y.low), std::min(x.high, y.high)});
}

Expr Max(const Expr& a, const Expr& b) {
  if (ProvenLessEqual(b, a)) return a;
  if (ProvenLessEqual(a, b)) return b;
  const Interval x = a.Range(), y = b.Range();
  return MakeSymmetricAtom(Atom::kMax, a, b, {std::max(x.low, y.low), std::max(x.high, y.high)});
}

Expr Product(std::span<const Expr> factors) {
  return std::accumulate(factors.begin(), factors.end(), Expr(1), std::multiplies<>());
}

Expr Broadcast(const Expr& a, const Expr& b) {
  if (b == 1 || Absorbs(a, b)) return a;
  if (a == 1 || Absorbs(b, a)) return b;
  // A dimension that cannot be 1 is the result, and so is the larger of two that are not empty.
  const Interval x = a.Range(), y = b.Range();
  if (a.is_constant() || b.is_constant() || (x.low > 1 && y.low > 1)) return Unify(a, b);
  if (x.low > 1 || (y.low > 0 && ProvenLessEqual(b, a))) return a;
  if (y.low > 1 || (x.low > 0 && ProvenLessEqual(a, b))) return b;
  return MakeSymmetricAtom(Atom::kBroadcast, a, b,
                           {std::max<int64_t>(0, std::min(x.low, y.low)), std::max(x.high, y.high)});
}

Expr Unify(const Expr& a, const Expr& b) {
  if (a.HasUnknown() != b.HasUnknown()) return a.HasUnknown() ? b : a;
  return Polynomial::WeightOf(b) < Polynomial::WeightOf(a) ? b : a;
}

bool ProvenLessEqual(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return *a.constant() <= *b.constant();
  // The ends of int64_t are no bounds: INT64_MAX + 1 is an unknown, and is not at most INT64_MAX.
  const int64_t high = a.Range().high, low = b.Range().low;
  if (high <= low && high != kEverything.high && low != kEverything.low) return true;
  const auto is_above = [](const std::optional<int64_t>& x, const std::optional<int64_t>& y) {
    return x && y && *x > *y;
  };
  if (!std::ranges::equal(Polynomial::SamplesOf(a), Polynomial::SamplesOf(b), std::not_fn(is_above)))
    return false;
  int steps_left = kProofSteps;
  return ProveNonNegative(b - a, kProofDepth, steps_left);
}

Shape ToShape(std::span<const int64_t> dims) { return Shape(dims.begin(), dims.end()); }

std::optional<std::vector<int64_t>> ToConstants(std::span<const Expr> expressions) {
  if (!std::ranges::all_of(expressions, &Expr::is_constant)) return std::nullopt;
  std::vector<int64_t> constants;
  constants.reserve(expressions.size());
  for (const Expr& expression : expressions) constants.push_back(*expression.constant());
  return constants;
}

std::string ShapeText(std::span<const Expr> shape) {
  std::vector<std::string> dims;
  for (const Expr& dim : shape) dims.push_back(dim.ToString());
  return StrCat("[", Join(dims, ","), "]");
}

}  // namespace graphweld
