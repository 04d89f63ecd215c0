// Questions about layouts that several families share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "executor/lower/lowering.h"

namespace graphweld {

// The dimensions of each input; none for an omitted one.
std::vector<Dims> OperandDims(const Node& node);

// The order in which a ready value lies, if that has its last `trailing` axes innermost and in their own
// order; otherwise that order with those axes moved there. Row-wise steps work in it without a copy.
AxisOrder OrderEndingIn(const Lowering& lowering, const Value& value, int trailing);

// The value with a contiguous last axis: as it lies if it has one, and otherwise a dense copy.
View ReadContiguousRows(Lowering& lowering, const Value& value);

// [batch, length, heads * size] as [batch, heads, length, size]. A view of four axes is that already.
View AsHeads(const View& view, int64_t heads);
// A result, seen through AsHeads. The heads of a position are adjacent, as the next product wants them.
View WriteHeads(Lowering& lowering, const Value& value, int64_t heads);

// A dense copy of the view, made by a step of its own.
View DenseCopy(Lowering& lowering, const View& view);

// A tensor that is dense in `order`, seen as [outer][length][inner] with some chosen axes in the middle.
struct AxisRun {
  AxisOrder order;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

// In the order in which the value lies if the chosen axes are adjacent there, otherwise with them innermost.
AxisRun RunOfAxes(const Lowering& lowering, const Value& value, const std::vector<bool>& chosen);

// The order of the axes that are left, in their new numbering.
AxisOrder WithoutAxes(const AxisOrder& order, const std::vector<bool>& removed);

// Calls visit(outer, inner, worker) for each line along the chosen axes of a run.
template <typename Visit>
void ParallelOverLines(ThreadPool& pool, const AxisRun& run, const Visit& visit) {
  constexpr int64_t kElementsPerTask = 4096;  // For scalar code.
  pool.ParallelRanges(
      run.outer * run.inner, kElementsPerTask / run.length, [&](int64_t begin, int64_t end, int worker) {
        for (int64_t line = begin, outer = begin / run.inner, inner = begin % run.inner; line < end; ++line) {
          visit(outer, inner, worker);
          if (++inner == run.inner) inner = 0, ++outer;
        }
      });
}

// Calls rows(begin, end) on ranges of a run whose `inner` is 1, or else columns(outer, begin, end).
template <typename Rows, typename Columns>
void ParallelOverRun(ThreadPool& pool, const AxisRun& run, int64_t elements_per_task, const Rows& rows,
                     const Columns& columns) {
  if (run.inner == 1) {
    pool.ParallelRanges(run.outer, elements_per_task / run.length,
                        [&](int64_t begin, int64_t end, int) { rows(begin, end); });
    return;
  }
  constexpr int64_t kStrip = 64;  // Whole cache lines, so that threads do not write to the same ones.
  const int64_t strips = (run.inner + kStrip - 1) / kStrip;
  const int64_t grain = elements_per_task / (run.length * std::min(kStrip, run.inner));
  pool.ParallelRanges(run.outer * strips, grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t outer = begin / strips; outer * strips < end; ++outer) {
      columns(outer, std::max<int64_t>(begin - outer * strips, 0) * kStrip,
              std::min((end - outer * strips) * kStrip, run.inner));
    }
  });
}

}  // namespace graphweld
