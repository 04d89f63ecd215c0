// Comparisons, logic, operations on bits, and Where.
#include <algorithm>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/blocks.h"
#include "ops/reference/broadcast.h"
#include "ops/schema/families.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

MaybeExpr Verdict(bool proven_true, bool proven_false) {
  return proven_true || proven_false ? MaybeExpr(proven_true) : std::nullopt;
}

// The proofs subtract their operands, which may overflow where both can reach the ends of int64.
bool AreComparable(const Expr& a, const Expr& b) {
  const auto is_huge = [](const Expr& x) {
    return x.Range().low < INT64_MIN / 2 || x.Range().high > INT64_MAX / 2;
  };
  return !(is_huge(a) && is_huge(b) && a.is_constant() != b.is_constant());
}

MaybeExpr IsLess(const Expr& a, const Expr& b) {
  return AreComparable(a, b) ? Verdict(ProvenLess(a, b), ProvenLessEqual(b, a)) : std::nullopt;
}
MaybeExpr IsAtMost(const Expr& a, const Expr& b) {
  return AreComparable(a, b) ? Verdict(ProvenLessEqual(a, b), ProvenLess(b, a)) : std::nullopt;
}

constexpr BinaryFunction kEqual = {
    [](double a, double b) -> double { return a == b; },
    [](int64_t a, int64_t b, bool) -> int64_t { return a == b; },
    [](const Expr& a, const Expr& b) {
      return Verdict(a == b, AreComparable(a, b) && ProvenDifferent(a, b));
    },
    true,
};
constexpr BinaryFunction kLess = {
    [](double a, double b) -> double { return a < b; },
    [](int64_t a, int64_t b, bool is_unsigned) -> int64_t { return IsBelow(a, b, is_unsigned); },
    IsLess,
    true,
};
constexpr BinaryFunction kGreater = {
    [](double a, double b) -> double { return a > b; },
    [](int64_t a, int64_t b, bool is_unsigned) -> int64_t { return IsBelow(b, a, is_unsigned); },
    [](const Expr& a, const Expr& b) { return IsLess(b, a); },
    true,
};
constexpr BinaryFunction kLessOrEqual = {
    [](double a, double b) -> double { return a <= b; },
    [](int64_t a, int64_t b, bool is_unsigned) -> int64_t { return !IsBelow(b, a, is_unsigned); },
    IsAtMost,
    true,
};
constexpr BinaryFunction kGreaterOrEqual = {
    [](double a, double b) -> double { return a >= b; },
    [](int64_t a, int64_t b, bool is_unsigned) -> int64_t { return !IsBelow(a, b, is_unsigned); },
    [](const Expr& a, const Expr& b) { return IsAtMost(b, a); },
    true,
};

constexpr BinaryFunction kBitwiseAnd = {nullptr, [](int64_t a, int64_t b, bool) { return a & b; }};
constexpr BinaryFunction kBitwiseOr = {nullptr, [](int64_t a, int64_t b, bool) { return a | b; }};
constexpr BinaryFunction kBitwiseXor = {nullptr, [](int64_t a, int64_t b, bool) { return a ^ b; }};
constexpr BinaryFunction kAnd = {nullptr, kBitwiseAnd.integer,
                                 [](const Expr& a, const Expr& b) -> MaybeExpr { return Min(a, b); }, true};
constexpr BinaryFunction kOr = {nullptr, kBitwiseOr.integer,
                                [](const Expr& a, const Expr& b) -> MaybeExpr { return Max(a, b); }, true};
constexpr BinaryFunction kXor = {nullptr, kBitwiseXor.integer, nullptr, true};

constexpr BinaryFunction kShiftLeft = {
    nullptr, [](int64_t a, int64_t b, bool) -> int64_t { return Bits(b) < 64 ? Bits(a) << b : 0; }};
constexpr BinaryFunction kShiftRight = {
    nullptr, [](int64_t a, int64_t b, bool) -> int64_t { return Bits(b) < 64 ? Bits(a) >> b : 0; }};

const BinaryFunction& ShiftFunction(const Op& op) {
  const std::string direction = op.String("direction");
  Require(direction == "LEFT" || direction == "RIGHT", "direction is \"", direction, "\", not LEFT or RIGHT");
  return direction == "LEFT" ? kShiftLeft : kShiftRight;
}

Expr Select(const Expr& condition, const Expr& yes, const Expr& no) {
  if (condition.is_constant() || yes == no) return condition == 0 ? no : yes;
  const Interval a = yes.Range(), b = no.Range();
  // Data must not come to look like a size, which is taken not to wrap.
  const bool is_data = !IsMadeOfSizes(yes) || !IsMadeOfSizes(no);
  const int64_t high = std::max(a.high, b.high);
  return Expr::Unknown({std::min(a.low, b.low), high + (is_data && high == kMaxDimension)});
}

void InferWhere(Inference& op) {
  const Type &condition = op.input(0), &yes = op.input(1), &no = op.input(2);
  Type type = Type::OfTensor(yes.element != ElementType::kUnknown ? yes.element : no.element,
                             BroadcastShapes(condition.shape, BroadcastShapes(yes.shape, no.shape)));
  if ((yes.elements || no.elements) && IsTrackable(type) && IsTrackable(condition) && IsTrackable(yes) &&
      IsTrackable(no)) {
    std::vector<Expr> elements = BroadcastElements(condition, type);
    const std::vector<Expr> a = BroadcastElements(yes, type), b = BroadcastElements(no, type);
    for (size_t i = 0; i < elements.size(); ++i) elements[i] = Select(elements[i], a[i], b[i]);
    type.elements = std::move(elements);
  }
  op.Set(0, std::move(type));
}

template <typename T>
void SelectBlock(std::span<const T* const> operands, std::span<T> out) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = operands[0][i] != 0 ? operands[1][i] : operands[2][i];
}

void EvaluateWhere(Evaluation& op) {
  const ElementType type = op.input(1).type();
  op.Set(0, IsFloat(type) ? MapDoubles(type, InputsOf(op), SelectBlock<double>)
                          : MapInts(type, InputsOf(op), SelectBlock<int64_t>));
}

constexpr Operator kLogicOperators[] = {
    Binary<kEqual>("Equal", kCommutative),
    Binary<kLess>("Less"),
    Binary<kGreater>("Greater"),
    Binary<kLessOrEqual>("LessOrEqual"),
    Binary<kGreaterOrEqual>("GreaterOrEqual"),
    Binary<kAnd>("And", kCommutative),
    Binary<kOr>("Or", kCommutative),
    Binary<kXor>("Xor", kCommutative),
    Binary<kBitwiseAnd>("BitwiseAnd", kCommutative),
    Binary<kBitwiseOr>("BitwiseOr", kCommutative),
    Binary<kBitwiseXor>("BitwiseXor", kCommutative),
    {"BitShift", kElementwise, [](Inference& op) { InferBinary(op, ShiftFunction(op)); },
     [](Evaluation& op) { EvaluateBinary(op, ShiftFunction(op)); }},
    {"Where", kElementwise, InferWhere, EvaluateWhere},
};

}  // namespace

OperatorFamily LogicOperators() { return kLogicOperators; }

}  // namespace graphweld
