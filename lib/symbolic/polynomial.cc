// The canonical form: sums, products, order and text.
#include "symbolic/polynomial.h"

#include <algorithm>
#include <atomic>

#include "support/text.h"
#include "symbolic/unknowns.h"

namespace graphweld {
namespace {

// Bounds the cost of every operation, however long the chain of nodes that builds an expression.
constexpr int kMaxWeight = 96;

std::atomic<int64_t> last_unknown_id = 0;

using Wide = __int128;

// Unbounded ends stay unbounded: they stand for 2^63 and more.
int64_t Saturate(Wide value) {
  return static_cast<int64_t>(std::clamp<Wide>(value, kEverything.low, kEverything.high));
}

Interval Add(Interval a, Interval b) {
  const bool no_low = a.low == kEverything.low || b.low == kEverything.low;
  const bool no_high = a.high == kEverything.high || b.high == kEverything.high;
  return {no_low ? kEverything.low : Saturate(Wide{a.low} + b.low),
          no_high ? kEverything.high : Saturate(Wide{a.high} + b.high)};
}

Interval Multiply(Interval a, Interval b) {
  const auto widen = [](int64_t end) { return end == kEverything.high ? Wide{end} + 1 : Wide{end}; };
  const auto [low, high] = std::minmax({widen(a.low) * widen(b.low), widen(a.low) * widen(b.high),
                                        widen(a.high) * widen(b.low), widen(a.high) * widen(b.high)});
  return {Saturate(low), Saturate(high)};
}

uint64_t Mix(uint64_t hash, uint64_t value) { return (hash ^ (hash >> 29) ^ value) * 0x9e3779b97f4a7c15; }

uint64_t HashAtom(const Atom& atom) {
  uint64_t hash = Mix(Mix(Mix(atom.kind + 1, atom.id), atom.left.Hash()), atom.right.Hash());
  for (char character : atom.name) hash = Mix(hash, character);
  return hash;
}

// Higher degrees come first.
std::strong_ordering OrderFactors(const Summand& a, const Summand& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(),
                                                b.factors.end(), OrderAtoms);
}

std::string AtomText(const Atom& atom) {
  static constexpr const char* kFunctions[] = {"floordiv", "mod", "min", "max", "broadcast"};
  if (atom.kind == Atom::kSymbol) return atom.name;
  if (atom.kind == Atom::kUnknown) return StrCat("?", atom.id);
  return StrCat(kFunctions[atom.kind - Atom::kFloorDiv], "(", atom.left.ToString(), ", ",
                atom.right.ToString(), ")");
}

}  // namespace

std::strong_ordering OrderAtoms(const AtomPointer& a, const AtomPointer& b) {
  if (a == b) return std::strong_ordering::equal;
  if (const auto order = a->kind <=> b->kind; order != 0) return order;
  if (const auto order = a->name <=> b->name; order != 0) return order;
  if (const auto order = a->id <=> b->id; order != 0) return order;
  if (const auto order = Expr::Order(a->left, b->left); order != 0) return order;
  return Expr::Order(a->right, b->right);
}

Expr Polynomial::Make(std::vector<Summand> terms) {
  std::ranges::sort(terms, [](const Summand& a, const Summand& b) { return OrderFactors(a, b) < 0; });
  Polynomial result;
  result.terms.reserve(terms.size());
  for (Summand& term : terms) {
    if (result.terms.empty() || OrderFactors(result.terms.back(), term) != 0) {
      result.terms.push_back(std::move(term));
    } else if (int64_t& sum = result.terms.back().coefficient;
               __builtin_add_overflow(sum, term.coefficient, &sum)) {
      return Expr::Unknown(kEverything);
    }
  }
  std::erase_if(result.terms, [](const Summand& term) { return term.coefficient == 0; });
  if (result.terms.empty()) return 0;
  if (result.terms.front().factors.empty()) return result.terms.front().coefficient;

  result.range = {0, 0};
  for (const Summand& term : result.terms) {
    Interval range{term.coefficient, term.coefficient};
    result.hash = Mix(result.hash + 1, term.coefficient);
    for (const AtomPointer& atom : term.factors) {
      range = Multiply(range, atom->range);
      result.hash = Mix(result.hash, HashAtom(*atom));
      result.weight += 1 + WeightOf(atom->left) + WeightOf(atom->right);
      result.newest_unknown = std::max(
          {result.newest_unknown, atom->id, NewestUnknownOf(atom->left), NewestUnknownOf(atom->right)});
    }
    result.range = Add(result.range, range);
  }
  if (result.weight > kMaxWeight) return Expr::Unknown(result.range);
  result.samples = SampleSum(result.terms);
  Expr expression;
  expression.polynomial_ = std::make_shared<const Polynomial>(std::move(result));
  return expression;
}

Expr Polynomial::Make(Atom atom) {
  if (atom.range.low == atom.range.high) return atom.range.low;
  atom.samples = SampleAtom(atom);
  return Make({Summand{1, {std::make_shared<const Atom>(std::move(atom))}}});
}

std::vector<Summand> Polynomial::TermsOf(const Expr& expression) {
  if (expression.polynomial_) return expression.polynomial_->terms;
  return expression.constant_ ? std::vector{Summand{expression.constant_}} : std::vector<Summand>();
}

const Atom* Polynomial::AsAtom(const Expr& expression, Atom::Kind kind) {
  if (!expression.polynomial_ || expression.polynomial_->terms.size() != 1) return nullptr;
  const Summand& term = expression.polynomial_->terms[0];
  const bool alone = term.coefficient == 1 && term.factors.size() == 1;
  return alone && term.factors[0]->kind == kind ? term.factors[0].get() : nullptr;
}

Expr Expr::Symbol(const std::string& name, int64_t lowest) {
  return Polynomial::Make(Atom{.kind = Atom::kSymbol, .range = {lowest, kMaxDimension}, .name = name});
}

Expr Expr::Unknown(Interval range) {
  return Polynomial::Make(Atom{.kind = Atom::kUnknown, .range = range, .id = ++last_unknown_id});
}

UnknownsSince::UnknownsSince() : last_id_(last_unknown_id) {}

bool UnknownsSince::AppearIn(const Expr& expression) const {
  return Polynomial::NewestUnknownOf(expression) > last_id_;
}

std::string Expr::symbol() const {
  const Atom* atom = Polynomial::AsAtom(*this, Atom::kSymbol);
  return atom ? atom->name : "";
}

bool Expr::HasUnknown() const { return Polynomial::NewestUnknownOf(*this) != 0; }
Interval Expr::Range() const { return polynomial_ ? polynomial_->range : Interval{constant_, constant_}; }
uint64_t Expr::Hash() const { return polynomial_ ? polynomial_->hash : Mix(1, constant_); }

std::string Expr::ToString() const {
  if (!polynomial_) return StrCat(constant_);
  std::string text;
  for (const Summand& term : polynomial_->terms) {
    const bool negative = term.coefficient < 0;
    const uint64_t magnitude = negative ? -static_cast<uint64_t>(term.coefficient) : term.coefficient;
    std::vector<std::string> factors;
    if (magnitude != 1 || term.factors.empty()) factors.push_back(StrCat(magnitude));
    for (const AtomPointer& atom : term.factors) factors.push_back(AtomText(*atom));
    text += text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    text += Join(factors, "*");
  }
  return text;
}

bool operator==(const Expr& a, const Expr& b) {
  if (a.polynomial_ == b.polynomial_) return a.constant_ == b.constant_;
  return a.Hash() == b.Hash() && Expr::Order(a, b) == 0;
}

std::strong_ordering Expr::Order(const Expr& a, const Expr& b) {
  if (a.polynomial_ == b.polynomial_) return a.constant_ <=> b.constant_;
  if (!a.polynomial_ || !b.polynomial_) return b.is_constant() <=> a.is_constant();
  const auto &ours = a.polynomial_->terms, &theirs = b.polynomial_->terms;
  return std::lexicographical_compare_three_way(ours.begin(), ours.end(), theirs.begin(), theirs.end(),
                                                [](const Summand& x, const Summand& y) {
                                                  const auto order = OrderFactors(x, y);
                                                  return order != 0 ? order : x.coefficient <=> y.coefficient;
                                                });
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) {
    int64_t sum = 0;
    return __builtin_add_overflow(*a.constant(), *b.constant(), &sum) ? Expr::Unknown(kEverything) : sum;
  }
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Summand> terms = Polynomial::TermsOf(a);
  for (Summand& term : Polynomial::TermsOf(b)) terms.push_back(std::move(term));
  return Polynomial::Make(std::move(terms));
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a == b ? 0 : a + -b; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  if (a.is_constant() && b.is_constant()) {
    int64_t product = 0;
    return __builtin_mul_overflow(*a.constant(), *b.constant(), &product) ? Expr::Unknown(kEverything)
                                                                          : product;
  }
  std::vector<Summand> terms;
  const std::vector<Summand> right = Polynomial::TermsOf(b);
  for (const Summand& x : Polynomial::TermsOf(a)) {
    for (const Summand& y : right) {
      Summand& term = terms.emplace_back();
      if (__builtin_mul_overflow(x.coefficient, y.coefficient, &term.coefficient))
        return Expr::Unknown(kEverything);
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors),
                         [](const AtomPointer& p, const AtomPointer& q) { return OrderAtoms(p, q) < 0; });
    }
  }
  return Polynomial::Make(std::move(terms));
}

}  // namespace graphweld
