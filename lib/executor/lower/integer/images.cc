#include "executor/lower/integer/images.h"

#include "executor/prepare/quantization/quantizers.h"
#include "kernels/integer/bytes.h"

namespace graphweld {

bool IsImageOfCodes(const Value* value) {
  return IsByte(value) && (value->type.rank() == 3 || value->type.rank() == 4);
}

// A network's input has three planes, for which the general transposition is slow.
RowsView ReadImageOfCodes(Lowering& lowering, const Value& value) {
  constexpr int64_t kColours = 3;
  const AxisOrder last = ChannelsLast(value.type.rank());
  const View lying = lowering.Peek(value);
  if (lying.dims[1] != kColours || !lying.IsDense() || lying.RowStride(last))
    return ReadMatrix(lowering, value, last);
  const View planes = lowering.ReadDense(value), pixels = lowering.Temporary(planes.dims, planes.type, last);
  const kernels::ByteKernels* kernels = &kernels::ByteKernelsFor(lowering.target());
  const int64_t count = planes.size() / planes.dims[0] / kColours;
  lowering.Emit("interleave", [=](ThreadPool& pool) {
    pool.ParallelFor(planes.dims[0], [&](int64_t image, int) {
      const int64_t first = image * kColours * count;
      kernels->interleave_colours(planes.bits<uint8_t>() + first, count, pixels.bits<uint8_t>() + first,
                                  count);
    });
  });
  return {pixels, kColours};
}

}  // namespace graphweld
