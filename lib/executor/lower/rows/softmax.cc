#include <algorithm>
#include <vector>

#include "executor/lower/layout.h"
#include "executor/lower/rows/families.h"
#include "kernels/rows/normalization.h"
#include "ops/schema/op.h"

namespace graphweld {

bool LowerSoftmax(Lowering& lowering, const Node& node) {
  constexpr int64_t kShortRow = 24;
  const bool logarithm = node.Is("LogSoftmax");
  if ((!logarithm && !node.Is("Softmax")) || !IsFloat32(node.input(0))) return false;
  const Value& x = *node.input(0);
  const int axis = NormalizeAxis(Op(node).Int("axis"), x.type.rank());
  std::vector<bool> chosen(x.type.rank());
  // Before opset 13, all the axes from `axis` on count as one.
  std::fill(chosen.begin() + axis, node.opset < 13 ? chosen.end() : chosen.begin() + axis + 1, true);

  AxisRun run = RunOfAxes(lowering, x, chosen);
  // Many short rows, such as the classes of each pixel, are transposed to give each a lane.
  if (run.inner == 1 && run.length < kShortRow && run.outer >= 4 * kShortRow) {
    std::ranges::stable_partition(run.order, [&](int each) { return chosen[each]; });
    std::swap(run.inner, run.outer);
  }
  const View in = lowering.Read(x, run.order), out = lowering.Write(*node.output(), run.order);
  const kernels::NormalizationKernels* kernels = &kernels::NormalizationKernelsFor(lowering.target());
  lowering.Emit(logarithm ? "logsoftmax" : "softmax", [=](ThreadPool& pool) {
    constexpr int64_t kElementsPerTask = 8192;
    const auto rows = [&](int64_t begin, int64_t end) {
      const int64_t at = begin * run.length;
      kernels->softmax_rows(in.data() + at, out.data() + at, end - begin, run.length, logarithm);
    };
    const auto columns = [&](int64_t outer, int64_t begin, int64_t end) {
      const int64_t at = outer * run.length * run.inner + begin;
      kernels->softmax_columns(in.data() + at, out.data() + at, run.length, run.inner, end - begin,
                               logarithm);
    };
    ParallelOverRun(pool, run, kElementsPerTask, rows, columns);
  });
  return true;
}

}  // namespace graphweld
