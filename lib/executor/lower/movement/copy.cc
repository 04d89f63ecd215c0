#include "executor/lower/movement/copy.h"

#include <algorithm>
#include <cstring>

#include "support/integers.h"

namespace graphweld {
namespace {

constexpr size_t kFrom = 0;
constexpr size_t kTo = 1;
constexpr int64_t kTileElements = 8192;
constexpr int64_t kTransposedTileSide = 64;

template <typename Element>
void CopyByElements(const std::byte* from, std::byte* to, int64_t rows, int64_t columns,
                    const Dims& row_strides, const Dims& column_strides) {
  const int64_t from_step = column_strides[kFrom], to_step = column_strides[kTo];
  for (int64_t row = 0; row < rows; ++row) {
    const auto* in = reinterpret_cast<const Element*>(from) + row * row_strides[kFrom];
    auto* out = reinterpret_cast<Element*>(to) + row * row_strides[kTo];
    for (int64_t column = 0; column < columns; ++column) out[column * to_step] = in[column * from_step];
  }
}

Loop TilesOf(const Loop& loop, int64_t tile) {
  return {CeilDiv(loop.length, tile), {loop.strides[kFrom] * tile, loop.strides[kTo] * tile}};
}

}  // namespace

StridedCopier::StridedCopier(const View& from, const View& to, kernels::Target target)
    : from_(from),
      to_(to),
      width_(SizeOf(to.type)),
      kernels_(&kernels::TransposeKernelsFor(target)),
      byte_kernels_(&kernels::ByteKernelsFor(target)) {
  Ensure(from.dims == to.dims && from.type == to.type, "a copy between different tensors");
  outer_ = MergeLoops(std::vector{from, to}, to.Order());
  columns_ = outer_.back();
  outer_.pop_back();
  auto rows = std::ranges::find_if(outer_, [](const Loop& loop) { return loop.strides[kFrom] == 1; });
  transposes_ = columns_.strides[kFrom] != 1 && columns_.strides[kTo] == 1 && rows != outer_.end();
  if (!transposes_) rows = outer_.end() - 1;
  rows_ = *rows;
  outer_.erase(rows);

  const int64_t fewest_rows = transposes_ ? std::min(rows_.length, kTransposedTileSide) : 1;
  tile_columns_ = std::clamp<int64_t>(columns_.length, 1, kTileElements / std::max<int64_t>(fewest_rows, 1));
  tile_rows_ = std::clamp<int64_t>(rows_.length, 1, kTileElements / tile_columns_);
  outer_.push_back(TilesOf(rows_, tile_rows_));
  outer_.push_back(TilesOf(columns_, tile_columns_));
}

void StridedCopier::CopyTile(const std::byte* from, std::byte* to, int64_t rows, int64_t columns) const {
  if (columns_.strides[kFrom] == 1 && columns_.strides[kTo] == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * rows_.strides[kTo] * width_, from + row * rows_.strides[kFrom] * width_,
                  columns * width_);
    }
  } else if (transposes_ && width_ == sizeof(float)) {
    kernels_->transpose(reinterpret_cast<const float*>(from), columns_.strides[kFrom], columns, rows,
                        reinterpret_cast<float*>(to), rows_.strides[kTo]);
  } else if (transposes_ && width_ == 1) {
    byte_kernels_->transpose(reinterpret_cast<const uint8_t*>(from), columns_.strides[kFrom], columns, rows,
                             reinterpret_cast<uint8_t*>(to), rows_.strides[kTo]);
  } else {
    const auto copy = width_ == 1   ? CopyByElements<uint8_t>
                      : width_ == 2 ? CopyByElements<uint16_t>
                      : width_ == 4 ? CopyByElements<uint32_t>
                                    : CopyByElements<uint64_t>;
    copy(from, to, rows, columns, rows_.strides, columns_.strides);
  }
}

void StridedCopier::Run(ThreadPool& pool) const {
  const int64_t across = outer_.back().length;
  const int64_t down = outer_[outer_.size() - 2].length;
  const int64_t grain = kCopyGrainBytes / (tile_rows_ * tile_columns_ * width_);
  pool.ParallelRanges(IterationsOf(outer_), grain, [&](int64_t begin, int64_t end, int) {
    for (int64_t tile = begin; tile < end; ++tile) {
      CopyTile(from_.buffer->base + (from_.offset + OffsetAt(outer_, kFrom, tile)) * width_,
               to_.buffer->base + (to_.offset + OffsetAt(outer_, kTo, tile)) * width_,
               std::min(tile_rows_, rows_.length - tile / across % down * tile_rows_),
               std::min(tile_columns_, columns_.length - tile % across * tile_columns_));
    }
  });
}

}  // namespace graphweld
