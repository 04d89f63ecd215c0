#include "symbolic/samples.h"

#include <algorithm>
#include <numeric>

#include "symbolic/polynomial.h"

namespace graphweld {
namespace {

constexpr int64_t kSampleSpan = 4096;

// A size depends on the name or the range alone, never on an unknown's id, so that proofs are repeatable.
Samples SampleLeaf(const Atom& leaf) {
  const auto mix = [](uint64_t hash, unsigned char letter) { return hash * 1543 + letter * uint64_t{769}; };
  const auto size = static_cast<int64_t>(
      std::accumulate(leaf.name.begin(), leaf.name.end(), uint64_t{1021}, mix) % kSampleSpan);
  const auto within = [&](int64_t value) {
    return std::min(std::max(value, leaf.range.low), leaf.range.high);
  };
  return {within(-kSampleSpan), within(size), within(kSampleSpan - size)};
}

std::optional<int64_t> Combine(Atom::Kind kind, int64_t a, int64_t b) {
  if (kind == Atom::kMin) return std::min(a, b);
  if (kind == Atom::kMax) return std::max(a, b);
  if (b <= 0) return std::nullopt;
  if (kind == Atom::kFloorDiv) return a / b - (a % b < 0);
  if (kind == Atom::kFloorMod) return a % b + (a % b < 0 ? b : 0);
  return a > 0 ? std::optional(std::max(a, b)) : std::nullopt;  // A broadcast, as the proofs bound it.
}

std::optional<int64_t> SumAt(std::span<const Summand> terms, size_t point) {
  int64_t sum = 0;
  for (const Summand& term : terms) {
    int64_t product = term.coefficient;
    for (const AtomPointer& atom : term.factors) {
      const std::optional<int64_t>& factor = atom->samples[point];
      if (!factor || __builtin_mul_overflow(product, *factor, &product)) return std::nullopt;
    }
    if (__builtin_add_overflow(sum, product, &sum)) return std::nullopt;
  }
  return sum;
}

}  // namespace

Samples SampleAtom(const Atom& atom) {
  if (atom.kind == Atom::kSymbol || atom.kind == Atom::kUnknown) return SampleLeaf(atom);
  const Samples left = Polynomial::SamplesOf(atom.left), right = Polynomial::SamplesOf(atom.right);
  Samples samples;
  for (size_t point = 0; point < samples.size(); ++point) {
    const std::optional<int64_t>&a = left[point], &b = right[point];
    if (a && b) samples[point] = Combine(atom.kind, *a, *b);
  }
  return samples;
}

Samples SampleSum(std::span<const Summand> terms) {
  return {SumAt(terms, 0), SumAt(terms, 1), SumAt(terms, 2)};
}

}  // namespace graphweld
