// Channels-last images of codes, for the integer convolutions and pools.
#pragma once

#include <algorithm>
#include <cstdint>

#include "executor/lower/conv/layer.h"
#include "executor/lower/product/epilogue.h"
#include "executor/prepare/quantization/quantizers.h"
#include "support/integers.h"

namespace graphweld {

// Whether the value is of bytes and has one or two spatial axes.
inline bool IsImageOfCodes(const Value* value) {
  return IsByte(value) && (value->type.rank() == 3 || value->type.rank() == 4);
}

inline RowsView ReadImageOfCodes(Lowering& lowering, const Value& value) {
  return ReadMatrix(lowering, value, ChannelsLast(value.type.rank()));
}

// Calls compute(block, worker) on blocks of output rows, counted through all images, and of channels. Where
// there are too few rows, the threads share the channels in multiples of `channel_unit`.
template <typename Compute>
void ParallelOverImages(ThreadPool& pool, const LayerShape& shape, int64_t channel_unit,
                        const Compute& compute) {
  constexpr int64_t kGrain = 128 << 10;  // Taps that take about two microseconds.
  const int64_t rows = shape.OutputRows(), taps = shape.OutputPixels() * shape.filters * shape.window.Taps();
  const int64_t units = CeilDiv(shape.filters, channel_unit);
  const bool by_rows = rows >= std::min<int64_t>(8 * pool.threads(), units);
  const int64_t count = by_rows ? rows : units;
  pool.ParallelRanges(count, CeilDiv(kGrain, CeilDiv(taps, count)),
                      [&](int64_t begin, int64_t end, int worker) {
                        compute(by_rows ? kernels::OutputBlock{begin, end, 0, shape.filters}
                                        : kernels::OutputBlock{0, rows, begin * channel_unit,
                                                               std::min(end * channel_unit, shape.filters)},
                                worker);
                      });
}

}  // namespace graphweld
