// Reductions and running totals along axes.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "ops/infer/tracking.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Folds the elements that go into one result.
struct Reduction {
  const BinaryFunction* fold = &kAdd;
  double initial = 0;
  enum { kValue, kMagnitude, kSquare } term = kValue;
  // From the total and the elements. Where there is one, integers are reduced as doubles.
  double (*finish)(double total, std::span<const double> row) = nullptr;
};

// Shifted by the largest element, so that no exponential overflows.
double LogSumExp(double largest, std::span<const double> row) {
  if (!std::isfinite(largest)) return largest;
  double sum = 0;
  for (double value : row) sum += std::exp(value - largest);
  return largest + std::log(sum);
}

constexpr Reduction kSum;
constexpr Reduction kProduct = {&kMultiply, 1};
constexpr Reduction kSmallest = {&kMinimum, kInfinity};
constexpr Reduction kLargest = {&kMaximum, -kInfinity};
constexpr Reduction kL1 = {.term = Reduction::kMagnitude};
constexpr Reduction kSumSquare = {.term = Reduction::kSquare};
constexpr Reduction kL2 = {.term = Reduction::kSquare,
                           .finish = [](double total, std::span<const double>) { return std::sqrt(total); }};
constexpr Reduction kMean = {.finish = [](double total, std::span<const double> row) {
  return total / static_cast<double>(row.size());
}};
constexpr Reduction kLogSum = {
    .finish = [](double total, std::span<const double>) { return std::log(total); }};
constexpr Reduction kLogSumExp = {.fold = &kMaximum, .initial = -kInfinity, .finish = LogSumExp};

double ReduceRow(const Reduction& reduction, std::span<const double> row) {
  double total = reduction.initial;
  for (double value : row) {
    if (reduction.term != Reduction::kValue)
      value = reduction.term == Reduction::kSquare ? value * value : std::abs(value);
    total = reduction.fold->real(total, value);
  }
  return reduction.finish ? reduction.finish(total, row) : total;
}

// The row is not empty.
int64_t ReduceRow(const Reduction& reduction, std::span<const int64_t> row, bool is_unsigned) {
  int64_t total = 0;
  for (size_t i = 0; i < row.size(); ++i) {
    int64_t value = row[i];
    if (reduction.term == Reduction::kSquare) value = Bits(value) * Bits(value);
    if (reduction.term == Reduction::kMagnitude && value < 0 && !is_unsigned) value = -Bits(value);
    total = i == 0 ? value : reduction.fold->integer(total, value, is_unsigned);
  }
  return total;
}

// With the reduced axes last, each result has a row of its own.
Tensor ReducedAxesLast(const Tensor& x, const std::vector<bool>& reduced) {
  std::vector<int64_t> order;
  for (bool last : {false, true})
    for (int axis = 0; axis < x.rank(); ++axis)
      if (reduced[axis] == last) order.push_back(axis);
  return std::ranges::is_sorted(order) ? x : Transposed(x, order);
}

void Reduce(Evaluation& op, const Reduction& reduction) {
  const Tensor rows = ReducedAxesLast(op.input(0), ReducedAxesOf(op, op.input(0).rank()).value());
  Tensor result(rows.type(), op.InferredDims());
  const int64_t length = result.size() > 0 ? rows.size() / result.size() : 0;
  if (IsFloat(rows.type()) || reduction.finish || length == 0) {
    const std::vector<double> values = rows.ToDoubles();
    for (int64_t i = 0; i < result.size(); ++i) {
      const double total = ReduceRow(reduction, std::span(values).subspan(i * length, length));
      result.SetDouble(i, rows.type() == ElementType::kBool ? total > 0 : total);
    }
  } else {
    const std::vector<int64_t> values = rows.ToInts();
    for (int64_t i = 0; i < result.size(); ++i)
      result.SetInt(
          i, ReduceRow(reduction, std::span(values).subspan(i * length, length), IsUnsigned(rows.type())));
  }
  op.Set(0, std::move(result));
}

void InferReduction(Inference& op, const Reduction& reduction) {
  const Type& x = op.input(0);
  Type type = Type::OfTensor(x.element, ReducedShapeOf(op, x.shape));
  const bool is_fold = reduction.term == Reduction::kValue && !reduction.finish;
  if (!is_fold || !x.elements || x.elements->empty() || type.StaticSize() != 1)
    return op.Set(0, std::move(type));
  Expr total = x.elements->front();
  for (const Expr& element : std::span(*x.elements).subspan(1))
    total = *reduction.fold->symbolic(total, element);
  op.Set(0, WithElements(std::move(type), {total}));
}

template <const Reduction& kReduction>
constexpr Operator Reducing(std::string_view name) {
  return {name, 0, [](Inference& op) { InferReduction(op, kReduction); },
          [](Evaluation& op) { Reduce(op, kReduction); }};
}

template <typename T, typename Fold>
std::vector<T> RunningTotals(const Evaluation& op, std::vector<T> values, T initial, Fold fold) {
  const Tensor& x = op.input(0);
  const AxisLayout layout(x.dims(), NormalizeAxis(op.input(1).IntAt(0), x.rank()));
  const bool exclusive = op.Int("exclusive") != 0, reverse = op.Int("reverse") != 0;
  for (int64_t lane = 0; lane < layout.outer * layout.inner && !values.empty(); ++lane) {
    T total = initial;
    for (int64_t k = 0; k < layout.length; ++k) {
      T& value = values[layout.Offset(lane / layout.inner, reverse ? layout.length - 1 - k : k,
                                      lane % layout.inner)];
      const T before = std::exchange(total, fold(total, value));
      value = exclusive ? before : total;
    }
  }
  return values;
}

void Accumulate(Evaluation& op, const Reduction& reduction) {
  const Tensor& x = op.input(0);
  if (IsFloat(x.type())) {
    const auto totals = RunningTotals(op, x.ToDoubles(), reduction.initial, reduction.fold->real);
    return op.Set(0, Tensor::FromDoubles(x.type(), x.dims(), totals));
  }
  const auto fold = [&](int64_t a, int64_t b) { return reduction.fold->integer(a, b, false); };
  const auto totals = RunningTotals(op, x.ToInts(), static_cast<int64_t>(reduction.initial), fold);
  op.Set(0, Tensor::FromInts(x.type(), x.dims(), totals));
}

constexpr Operator kReductionOperators[] = {
    Reducing<kSum>("ReduceSum"),
    Reducing<kProduct>("ReduceProd"),
    Reducing<kSmallest>("ReduceMin"),
    Reducing<kLargest>("ReduceMax"),
    Reducing<kMean>("ReduceMean"),
    Reducing<kL1>("ReduceL1"),
    Reducing<kL2>("ReduceL2"),
    Reducing<kSumSquare>("ReduceSumSquare"),
    Reducing<kLogSum>("ReduceLogSum"),
    Reducing<kLogSumExp>("ReduceLogSumExp"),
    {"CumSum", 0, InferLikeInput, [](Evaluation& op) { Accumulate(op, kSum); }},
    {"CumProd", 0, InferLikeInput, [](Evaluation& op) { Accumulate(op, kProduct); }},
};

}  // namespace

OperatorFamily ReductionOperators() { return kReductionOperators; }

}  // namespace graphweld
