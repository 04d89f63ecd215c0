// A Resize that only repeats or drops the pixels of an image of codes, as in a detector's feature pyramid.
#include <algorithm>
#include <cstring>
#include <vector>

#include "executor/lower/integer/families.h"
#include "executor/lower/integer/images.h"
#include "ops/nn/resampling.h"

namespace graphweld {

bool LowerResizeOfCodes(Lowering& lowering, const Node& node) {
  const auto is_known = [](const Value* value) { return value == nullptr || value->is_constant(); };
  if (!node.Is("Resize") || !IsImageOfCodes(node.input(0)) || Op(node).String("mode") != "nearest" ||
      !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known)) {
    return false;
  }
  const Dims dims = DimsOf(*node.input(0));
  const std::vector<ResampledAxis> axes = ResamplingOf(Op(node), dims);
  const auto copies = [](const ResampledAxis& axis) { return axis.taps == 1 && axis.extrapolated.empty(); };
  if (!axes[0].IsIdentity() || !axes[1].IsIdentity() || !std::ranges::all_of(axes, copies)) return false;
  const ResampledAxis down = axes.size() == 4 ? axes[2] : ResampledAxis{1, 1, 1, {0}, {1}};
  const ResampledAxis& across = axes.back();
  const RowsView input = ReadImageOfCodes(lowering, *node.input(0));
  const AxisOrder order = ChannelsLast(dims.size());
  const View output = lowering.WriteRows(*node.output(), order);
  const int64_t channels = dims[1], stride = output.RowStride(order).value();
  lowering.Emit("resize.bytes", [=](ThreadPool& pool) {
    const auto copy_rows = [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t source_row = row / down.output * down.input + down.positions[row % down.output];
        const std::byte* const from = input.view.bytes() + source_row * across.input * input.stride;
        std::byte* const to = output.bytes() + row * across.output * stride;
        for (int64_t x = 0; x < across.output; ++x)
          std::memcpy(to + x * stride, from + across.positions[x] * input.stride, channels);
      }
    };
    pool.ParallelRanges(dims[0] * down.output, CeilDiv(64 << 10, across.output * channels), copy_rows);
  });
  return true;
}

}  // namespace graphweld
