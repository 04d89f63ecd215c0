// The values of expressions at a few fixed sizes. One negative value shows that an expression cannot be
// proven non-negative, which spares the search for a proof. Private to this folder.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>

namespace graphweld {

struct Atom;
struct Summand;

// With every symbol and unknown at its least; with each at a different middling size; and with those sizes in
// about the opposite order. Empty where the arithmetic overflows or is not defined.
using Samples = std::array<std::optional<int64_t>, 3>;

Samples SampleAtom(const Atom& atom);
Samples SampleSum(std::span<const Summand> terms);

}  // namespace graphweld
