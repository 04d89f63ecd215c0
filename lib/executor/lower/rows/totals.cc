// Running sums, and reductions of integers. Both are scalar code: models use them on masks, counts and
// phases.
#include <algorithm>
#include <array>
#include <type_traits>

#include "executor/lower/layout.h"
#include "executor/lower/rows/families.h"
#include "ops/schema/parameters.h"

namespace graphweld {
namespace {

constexpr int64_t kSummedColumns = 64;  // Their totals stay in L1, and they span whole cache lines.

struct RunningSum {
  AxisRun run;
  bool exclusive, reverse;
};

// The columns [begin, end) of one matrix [length][inner]. Floats are summed in double, as the reference sums
// them: a phase that is summed over a whole utterance would otherwise drift.
template <typename Element>
void SumColumns(const RunningSum& sum, const Element* in, Element* out, int64_t begin, int64_t end) {
  using Total = std::conditional_t<std::is_floating_point_v<Element>, double, uint64_t>;
  const int64_t length = sum.run.length, step = sum.reverse ? -sum.run.inner : sum.run.inner;
  for (; begin < end; begin += kSummedColumns) {
    const int64_t columns = std::min(end - begin, kSummedColumns);
    std::array<Total, kSummedColumns> totals;
    std::fill_n(totals.begin(), columns, 0);
    for (int64_t k = 0, at = begin - (sum.reverse ? (length - 1) * step : 0); k < length; ++k, at += step) {
      for (int64_t column = 0; column < columns; ++column) {
        const Total before = totals[column];
        totals[column] += static_cast<Total>(in[at + column]);
        out[at + column] = static_cast<Element>(sum.exclusive ? before : totals[column]);
      }
    }
  }
}

template <typename Element>
StepBody RunningSumStep(const RunningSum& sum, const View& in, const View& out) {
  return [=](ThreadPool& pool) {
    constexpr int64_t kElementsPerTask = 4096;
    const auto columns = [&](int64_t outer, int64_t begin, int64_t end) {
      const int64_t at = outer * sum.run.length * sum.run.inner;
      SumColumns(sum, in.data<Element>() + at, out.data<Element>() + at, begin, end);
    };
    const auto rows = [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) columns(row, 0, 1);
    };
    ParallelOverRun(pool, sum.run, kElementsPerTask, rows, columns);
  };
}

enum class IntegerFold { kSum, kProduct, kMin, kMax };

template <typename Element>
Element FoldLine(IntegerFold fold, const Element* first, int64_t length, int64_t stride) {
  const auto with = [&](auto combine) {
    Element total = first[0];
    for (int64_t k = 1; k < length; ++k) total = static_cast<Element>(combine(total, first[k * stride]));
    return total;
  };
  if (fold == IntegerFold::kSum) return with(std::plus<uint64_t>());
  if (fold == IntegerFold::kProduct) return with(std::multiplies<uint64_t>());
  return fold == IntegerFold::kMin ? with(std::ranges::min) : with(std::ranges::max);
}

template <typename Element>
StepBody IntegerReductionStep(IntegerFold fold, const AxisRun& run, const View& in, const View& out) {
  return [=](ThreadPool& pool) {
    ParallelOverLines(pool, run, [&](int64_t outer, int64_t inner, int) {
      out.data<Element>()[outer * run.inner + inner] =
          FoldLine(fold, in.data<Element>() + outer * run.length * run.inner + inner, run.length, run.inner);
    });
  };
}

}  // namespace

bool LowerCumSum(Lowering& lowering, const Node& node) {
  if (!node.Is("CumSum") || node.input(1)->constant.size() != 1) return false;
  const Value& x = *node.input(0);
  const auto step = x.type.element == ElementType::kFloat32 ? RunningSumStep<float>
                    : x.type.element == ElementType::kInt64 ? RunningSumStep<int64_t>
                    : x.type.element == ElementType::kInt32 ? RunningSumStep<int32_t>
                                                            : nullptr;
  if (!step) return false;
  const RunningSum sum = {RunOfAxes(lowering, x, AxisMask(node.input(1)->constant.ToInts(), x.type.rank())),
                          Op(node).Int("exclusive") != 0, Op(node).Int("reverse") != 0};
  const View in = lowering.Read(x, sum.run.order), out = lowering.Write(*node.output(), sum.run.order);
  lowering.Emit("cumsum", step(sum, in, out));
  return true;
}

bool LowerIntegerReduction(Lowering& lowering, const Node& node) {
  constexpr std::string_view kOperators[] = {"ReduceSum", "ReduceProd", "ReduceMin",
                                             "ReduceMax"};  // As IntegerFold.
  const auto found = std::ranges::find(kOperators, node.op);
  if (found == std::end(kOperators) || !node.is_standard()) return false;
  const Value &x = *node.input(0), &y = *node.output();
  const auto step = x.type.element == ElementType::kInt64   ? IntegerReductionStep<int64_t>
                    : x.type.element == ElementType::kInt32 ? IntegerReductionStep<int32_t>
                    : IsStoredAs<uint8_t>(x.type.element)   ? IntegerReductionStep<uint8_t>
                                                            : nullptr;
  const std::optional<std::vector<bool>> reduced = ReducedAxesOf(Op(node), x.type.rank());
  if (!step || !reduced) return false;
  const AxisRun run = RunOfAxes(lowering, x, *reduced);
  const View in = lowering.Read(x, run.order);
  const View out =
      lowering.Write(y, y.type.rank() == x.type.rank() ? run.order : WithoutAxes(run.order, *reduced));
  lowering.Emit("reduce.integer",
                step(static_cast<IntegerFold>(found - std::begin(kOperators)), run, in, out));
  return true;
}

}  // namespace graphweld
