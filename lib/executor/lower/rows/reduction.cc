#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "executor/lower/layout.h"
#include "executor/lower/rows/families.h"
#include "kernels/rows/reduce.h"
#include "ops/schema/parameters.h"

namespace graphweld {
namespace {

using kernels::ReduceOp;

struct Reduction {
  std::string_view op;
  std::string_view kernel;
  ReduceOp kind;
};

constexpr Reduction kReductions[] = {
    {"ReduceSum", "reduce.sum", ReduceOp::kSum},
    {"ReduceMean", "reduce.mean", ReduceOp::kMean},
    {"ReduceMax", "reduce.max", ReduceOp::kMax},
    {"ReduceMin", "reduce.min", ReduceOp::kMin},
    {"ReduceProd", "reduce.prod", ReduceOp::kProd},
    {"ReduceSumSquare", "reduce.sumsquare", ReduceOp::kSumSquare},
    {"ReduceL1", "reduce.l1", ReduceOp::kL1},
    {"ReduceL2", "reduce.l2", ReduceOp::kL2},
};

}  // namespace

bool LowerReduction(Lowering& lowering, const Node& node) {
  const auto reduction = std::ranges::find(kReductions, node.op, &Reduction::op);
  if (reduction == std::end(kReductions) || !node.is_standard() || !IsFloat32(node.input(0))) return false;
  const Value &x = *node.input(0), &y = *node.output();
  const std::optional<std::vector<bool>> reduced = ReducedAxesOf(Op(node), x.type.rank());
  if (!reduced) return false;

  const AxisRun run = RunOfAxes(lowering, x, *reduced);
  const View in = lowering.Read(x, run.order);
  const View out =
      lowering.Write(y, y.type.rank() == x.type.rank() ? run.order : WithoutAxes(run.order, *reduced));
  const kernels::ReduceKernels* kernels = &kernels::ReduceKernelsFor(lowering.target());
  lowering.Emit(std::string(reduction->kernel), [=, kind = reduction->kind](ThreadPool& pool) {
    constexpr int64_t kElementsPerTask = 32768;
    const auto rows = [&](int64_t begin, int64_t end) {
      kernels->inner(kind, in.data() + begin * run.length, end - begin, run.length, out.data() + begin);
    };
    const auto columns = [&](int64_t outer, int64_t begin, int64_t end) {
      kernels->outer(kind, in.data() + outer * run.length * run.inner + begin, run.length, run.inner,
                     end - begin, out.data() + outer * run.inner + begin);
    };
    ParallelOverRun(pool, run, kElementsPerTask, rows, columns);
  });
  return true;
}

}  // namespace graphweld
