#include <cstdint>

#include "executor/lower/attention/families.h"
#include "executor/lower/layout.h"
#include "kernels/rows/attention.h"
#include "ops/nn/layouts.h"
#include "support/error.h"

namespace graphweld {

bool LowerRotaryEmbedding(Lowering& lowering, const Node& node) {
  if (!node.Is("RotaryEmbedding") || !IsFloat32(node.input(0))) return false;
  const RotaryLayout layout = RotaryLayoutOf(Op(node), OperandDims(node));
  const View in = AsHeads(ReadContiguousRows(lowering, *node.input(0)), layout.heads);
  const View cosines = lowering.ReadDense(*node.input(1)), sines = lowering.ReadDense(*node.input(2));
  const View positions = node.input(3) ? lowering.ReadDense(*node.input(3)) : View();
  const View out = WriteHeads(lowering, *node.output(), layout.heads);

  const kernels::AttentionKernels* kernels = &kernels::AttentionKernelsFor(lowering.target());
  const kernels::Rotation rotation = {layout.head_size, layout.pairs, layout.interleaved};
  lowering.Emit("rotary", [=](ThreadPool& pool) {
    const auto rotate = [&](int64_t batch, int64_t position) {
      int64_t row = batch * layout.position_strides[0] + position * layout.position_strides[1];
      if (positions) row = positions.data<int64_t>()[row];
      Require(row >= -layout.table_rows && row < layout.table_rows, "position ", row,
              " is outside a table of ", layout.table_rows, " rows");
      const int64_t at = (row < 0 ? row + layout.table_rows : row) * layout.pairs;
      const float* const from = in.data() + batch * in.strides[0] + position * in.strides[2];
      float* const to = out.data() + batch * out.strides[0] + position * out.strides[2];
      for (int64_t head = 0; head < layout.heads; ++head) {
        kernels->rotate(rotation, from + head * in.strides[1], cosines.data() + at, sines.data() + at,
                        to + head * out.strides[1]);
      }
    };
    constexpr int64_t kElementsPerTask = 8192;
    const int64_t grain = kElementsPerTask / (layout.heads * layout.head_size);
    pool.ParallelRanges(layout.batch * layout.length, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t token = begin; token < end; ++token) rotate(token / layout.length, token % layout.length);
    });
  });
  return true;
}

}  // namespace graphweld
