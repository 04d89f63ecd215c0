// Integer expressions over dimensions, kept as canonical polynomials so that equal structure proves equal
// value. The converse does not hold: `a != b` means only "not proven equal".
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace graphweld {

// Inclusive. The ends of int64_t stand for no bound.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();
};
inline constexpr Interval kEverything;

// No dimension is assumed to be larger, so a Slice that ends at INT_MAX ends with its axis.
inline constexpr int64_t kMaxDimension = std::numeric_limits<int32_t>::max();

struct Polynomial;

// Immutable and cheap to copy. Arithmetic that overflows or grows too large gives a fresh unknown.
class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}

  // Symbols of one name are equal.
  static Expr Symbol(const std::string& name, int64_t lowest = 1);
  // Equal to nothing but its copies. The default is a dimension that depends on data.
  static Expr Unknown(Interval range = {0, kMaxDimension});

  bool is_constant() const { return !polynomial_; }
  std::optional<int64_t> constant() const { return polynomial_ ? std::nullopt : std::optional(constant_); }
  std::string symbol() const;  // The name, when the expression is just a named symbol; otherwise empty.
  bool HasUnknown() const;
  Interval Range() const;
  uint64_t Hash() const;
  std::string ToString() const;  // "batch*sequence + 1"; an unknown is "?" and a number.

  friend bool operator==(const Expr& a, const Expr& b);
  // An arbitrary but repeatable order, for maps. To compare values, use the proofs below.
  static std::strong_ordering Order(const Expr& a, const Expr& b);

 private:
  friend struct Polynomial;
  int64_t constant_ = 0;
  std::shared_ptr<const Polynomial> polynomial_;
};

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);
Expr FloorDiv(const Expr& a, const Expr& b);
Expr CeilDiv(const Expr& a, const Expr& b);   // For b > 0.
Expr FloorMod(const Expr& a, const Expr& b);  // Has the sign of b.
Expr Min(const Expr& a, const Expr& b);
Expr Max(const Expr& a, const Expr& b);
Expr Product(std::span<const Expr> factors);

// The dimension that a and b broadcast to, given that they do broadcast.
Expr Broadcast(const Expr& a, const Expr& b);
// The more informative of two expressions that must be equal for the model to run.
Expr Unify(const Expr& a, const Expr& b);
// a / b when b divides every term of a.
std::optional<Expr> ExactDiv(const Expr& a, const Expr& b);

// Proofs. False means "not proven".
bool ProvenLessEqual(const Expr& a, const Expr& b);
inline bool ProvenLess(const Expr& a, const Expr& b) { return ProvenLessEqual(a + 1, b); }
inline bool ProvenDifferent(const Expr& a, const Expr& b) { return ProvenLess(a, b) || ProvenLess(b, a); }

using Shape = std::vector<Expr>;
Shape ToShape(std::span<const int64_t> dims);
std::optional<std::vector<int64_t>> ToConstants(std::span<const Expr> expressions);
std::string ShapeText(std::span<const Expr> shape);  // "[batch,3,224,224]"

}  // namespace graphweld
