// Steps that give codes element by element, in the layout in which their operand lies.
#include <algorithm>
#include <cstdint>

#include "executor/lower/integer/families.h"
#include "executor/prepare/quantization/quantizers.h"
#include "kernels/integer/bytes.h"

namespace graphweld {
namespace {

constexpr int64_t kCodesPerTask = 16 << 10;  // About two microseconds.

kernels::FloatRange RangeOf(ThreadPool& pool, const kernels::ByteKernels& kernels, const float* reals,
                            int64_t count, const Scratch& scratch) {
  const auto widen = [](kernels::FloatRange& range, kernels::FloatRange by) {
    range = {std::min(range.low, by.low), std::max(range.high, by.high)};
  };
  for (int worker = 0; worker < pool.threads(); ++worker) *scratch.For<kernels::FloatRange>(worker) = {};
  pool.ParallelRanges(count, kCodesPerTask, [&](int64_t begin, int64_t end, int worker) {
    widen(*scratch.For<kernels::FloatRange>(worker), kernels.range(reals + begin, end - begin));
  });
  kernels::FloatRange range;
  for (int worker = 0; worker < pool.threads(); ++worker)
    widen(range, *scratch.For<kernels::FloatRange>(worker));
  return range;
}

}  // namespace

bool LowerTableLookUp(Lowering& lowering, const Node& node) {
  const std::optional<TableLookUp> look_up = TableLookUpFrom(node);
  if (!look_up || !lowering.CanAbsorb(*look_up->gather) || node.input(0)->type.rank() == 0) return false;
  lowering.Absorb(*look_up->gather);
  const View lying = lowering.Peek(*node.input(0));
  AxisOrder order = lying.Order();
  std::ranges::stable_partition(order, [&](int axis) { return lying.dims[axis] == 1; });
  const View in = lowering.ReadRows(*node.input(0), order), table = lowering.ReadConstant(look_up->table());
  const View out = lowering.WriteRows(*look_up->gather->output(), order);
  const int64_t in_stride = in.RowStride(order).value(), out_stride = out.RowStride(order).value();
  const int64_t columns = in.IsDense(order) && out.IsDense(order) ? in.size() : in.dims[order.back()];
  const kernels::ByteKernels* kernels = &kernels::ByteKernelsFor(lowering.target());
  lowering.Emit("table", [=](ThreadPool& pool) {
    pool.ParallelRanges(in.size(), kCodesPerTask, [&](int64_t begin, int64_t end, int) {
      const uint8_t *const from = in.bits<uint8_t>(), *const entries = table.bits<uint8_t>();
      uint8_t* const to = out.bits<uint8_t>();
      for (int64_t row = begin / columns; row * columns < end; ++row) {
        const int64_t first = std::max<int64_t>(begin - row * columns, 0);
        kernels->look_up(from + row * in_stride + first, entries, to + row * out_stride + first,
                         std::min(end - row * columns, columns) - first);
      }
    });
  });
  return true;
}

// Gives the very bits of the reference.
bool LowerDynamicQuantizeLinear(Lowering& lowering, const Node& node) {
  if (!node.Is("DynamicQuantizeLinear") || !IsFloat32(node.input(0)) || !node.output(0) || !node.output(1) ||
      !node.output(2)) {
    return false;
  }
  const AxisOrder order = lowering.Peek(*node.input(0)).Order();
  const View in = lowering.Read(*node.input(0), order), scale = lowering.WriteDense(*node.output(1));
  const View zero_point = lowering.WriteDense(*node.output(2)), out = lowering.Write(*node.output(0), order);
  const Scratch ranges = lowering.ScratchPerWorker(sizeof(kernels::FloatRange));
  const kernels::ByteKernels* kernels = &kernels::ByteKernelsFor(lowering.target());
  lowering.Emit("quantize", [=, count = in.size()](ThreadPool& pool) {
    const auto [low, high] = RangeOf(pool, *kernels, in.data(), count, ranges);
    kernels::Quantization quantization = {.scale = high == low ? 1 : (high - low) / 255};
    const float origin = -low;
    kernels->quantize(&origin, quantization, zero_point.data<uint8_t>(), 1);
    quantization.zero_point = *zero_point.data<uint8_t>();
    *scale.data() = quantization.scale;
    pool.ParallelRanges(count, kCodesPerTask, [&](int64_t begin, int64_t end, int) {
      kernels->quantize(in.data() + begin, quantization, out.data<uint8_t>() + begin, end - begin);
    });
  });
  return true;
}

}  // namespace graphweld
