#include "executor/lower/product/product.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "executor/memory/pages.h"
#include "kernels/conv/image.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::Gemm;
using kernels::OutputBlock;
using kernels::ProductKernel;
using kernels::ProductShape;

ProductShape WithWeights(ProductShape shape, const Weights& weights) {
  if (!weights) return shape;
  shape.weights = weights.data.type();
  shape.constant_weights = true;
  shape.scaled = static_cast<bool>(weights.scales);
  shape.block_size = weights.block_size;
  return shape;
}

std::vector<const ProductKernel*> CandidatesFor(kernels::Target target, const ProductShape& shape) {
  std::vector<const ProductKernel*> candidates = kernels::ProductKernelsFor(target, shape);
  Ensure(!candidates.empty(), "no kernel multiplies ", NameOf(shape.left), " by ", NameOf(shape.weights));
  return candidates;
}

// The scales or zero points of some columns, as [block][column].
template <typename Number>
std::vector<Number> ForColumns(const Tensor& parameters, const ProductShape& shape, int64_t first_column) {
  if (!parameters) return {};
  const int64_t blocks = shape.block_size > 0 ? CeilDiv(shape.depth, shape.block_size) : 1;
  const int64_t all_columns = parameters.rank() == 0 ? 1 : parameters.dims().back();
  const bool by_block = parameters.size() > all_columns, by_column = parameters.size() > 1;
  Ensure(!by_column || (first_column + shape.columns <= all_columns &&
                        (!by_block || parameters.size() == blocks * all_columns)),
         "the weights' scales or zero points do not fit them");
  std::vector<Number> values;
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t column = first_column; column < first_column + shape.columns; ++column) {
      values.push_back(static_cast<Number>(
          parameters.DoubleAt((by_block ? block * all_columns : 0) + (by_column ? column : 0))));
    }
  }
  return values;
}

// The same for parameters that may lie as [column][block].
template <typename Number>
std::vector<Number> ByBlock(const Weights& weights, const Tensor& parameters, const ProductShape& shape,
                            int64_t first_column) {
  if (!weights.parameters_by_column || !parameters || parameters.size() == 1)
    return ForColumns<Number>(parameters, shape, first_column);
  const int64_t blocks = shape.block_size > 0 ? CeilDiv(shape.depth, shape.block_size) : 1;
  const int64_t stride = parameters.dims().back();
  Ensure(blocks <= stride && (first_column + shape.columns) * stride <= parameters.size(),
         "the weights' scales or zero points do not fit them");
  const std::vector<double> stored = parameters.ToDoubles();
  std::vector<Number> values(blocks * shape.columns);
  for (int64_t column = 0; column < shape.columns; ++column) {
    for (int64_t block = 0; block < blocks; ++block)
      values[block * shape.columns + column] =
          static_cast<Number>(stored[(first_column + column) * stride + block]);
  }
  return values;
}

bool PackGroups(const ProductKernel& kernel, const ProductShape& shape, const Weights& weights,
                const Tensor& arranged, const WeightLayout& layout, std::byte* packed, int64_t group_bytes) {
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t first_column = layout.first_column + group * shape.columns;
    const std::vector<float> scales = ByBlock<float>(weights, weights.scales, shape, first_column);
    std::vector<int32_t> zero_points = ByBlock<int32_t>(weights, weights.zero_points, shape, first_column);
    if (zero_points.empty() && weights.default_zero_point != 0)
      zero_points.assign(scales.size(), weights.default_zero_point);
    const kernels::WeightMatrix b = {.data = arranged.bytes().data(),
                                     .depth = shape.depth,
                                     .columns = shape.columns,
                                     .depth_stride = layout.depth_stride,
                                     .column_stride = layout.column_stride,
                                     .scale = layout.scale,
                                     .type = shape.weights,
                                     .first = first_column * layout.column_stride,
                                     .scales = scales.empty() ? nullptr : scales.data(),
                                     .zero_points = zero_points.empty() ? nullptr : zero_points.data(),
                                     .block_size = shape.block_size};
    if (!kernel.pack(b, packed + group * group_bytes)) return false;
  }
  return true;
}

kernels::WeightMatrix ComputedMatrix(const View& b, int64_t matrix, int64_t first_column, int64_t columns,
                                     float scale) {
  const int axis = b.rank() - 2;
  return {MatrixAt(b, matrix), b.dims[axis], columns, b.strides[axis],
          b.strides.back(),    scale,        b.type,  first_column * b.strides.back()};
}

// Writes the window of an output pixel as [tap][channel], in elements of `width` bytes. Padding is A's zero
// point.
void Unfold(const Gemm& gemm, int64_t width, int64_t pixel, std::byte* to) {
  const kernels::Window& window = *gemm.window;
  const kernels::WindowAxis &down = window.height, &across = window.width;
  const int64_t channels = gemm.b.depth / window.Taps(), image = pixel / window.OutputPixels();
  const int64_t top = down.Start(pixel / across.output % down.output),
                left = across.Start(pixel % across.output);
  const int64_t first_y = down.FirstTap(top), end_y = down.EndTap(top);
  const int64_t first_x = across.FirstTap(left), end_x = across.EndTap(left);
  if (end_y - first_y < down.taps || end_x - first_x < across.taps)
    std::memset(to, gemm.a_zero_point, gemm.b.depth * width);
  const int64_t run = gemm.a_stride == channels && across.dilation == 1 ? end_x - first_x : 1;
  for (int64_t y = first_y; y < end_y; ++y) {
    const int64_t row = (image * down.input + top + y * down.dilation) * across.input + left;
    for (int64_t x = first_x; x < end_x; x += run) {
      std::memcpy(to + (y * across.taps + x) * channels * width,
                  static_cast<const std::byte*>(gemm.a) + (row + x * across.dilation) * gemm.a_stride * width,
                  run * channels * width);
    }
  }
}

// Each block of packed rows reads all the weights. Those that stay in L2 need few rows; others, enough to
// hide memory.
int64_t RowsPackedInConvolution(const ProductShape& shape, const ProductKernel& kernel) {
  const int64_t cache = kernels::Level2CacheBytes() / SizeOf(shape.left);
  const int64_t fewest = shape.depth * shape.columns <= cache / 2 ? 32 : 104;
  return RoundUp(std::clamp<int64_t>(cache / 4 / shape.depth, fewest, 256), kernel.tile_rows);
}

}  // namespace

// What a worker's scratch memory holds from its last task, so that a neighbouring task need not pack it
// again.
struct alignas(kCacheLine) MatrixProduct::Held {
  std::pair<int64_t, int64_t> rows = {-1, -1};              // The matrix and the first row.
  std::pair<const void*, int64_t> columns = {nullptr, -1};  // B and the first column.
};

std::byte* MatrixAt(const View& matrices, int64_t index) {
  int64_t offset = matrices.offset;
  for (int axis = matrices.rank() - 3; axis >= 0; --axis) {
    offset += index % matrices.dims[axis] * matrices.strides[axis];
    index /= matrices.dims[axis];
  }
  return matrices.buffer->base + offset * SizeOf(matrices.type);
}

MatrixProduct::MatrixProduct(Lowering& lowering, const ProductShape& shape, const Weights& weights,
                             const WeightLayout& layout, const std::string& tuning_key)
    : shape_(WithWeights(shape, weights)), target_(lowering.target()) {
  const std::vector<const ProductKernel*> candidates = CandidatesFor(target_, shape_);
  std::vector<std::string> names;
  for (const ProductKernel* candidate : candidates) names.emplace_back(candidate->name);
  const ProductKernel* chosen = candidates[lowering.Choose(tuning_key, names)];
  const auto found = std::ranges::find(candidates, kernels::Fit::kBaseline,
                                       [&](const ProductKernel* each) { return each->FitFor(shape_); });
  const ProductKernel* baseline = found == candidates.end() ? chosen : *found;

  // Only packing shows whether a kernel takes the weights. The first cache line records which one did.
  const auto pack_for = [&](const ProductKernel* first, const ProductKernel* fallback) {
    const auto pack = [&](const Tensor& arranged, std::byte* packed) {
      const auto takes_them = [&](const ProductKernel* kernel) {
        return PackGroups(*kernel, shape_, weights, arranged, layout, packed + kCacheLine,
                          PackedBytes(*kernel));
      };
      new (packed) const ProductKernel*(takes_them(first)                  ? first
                                        : fallback && takes_them(fallback) ? fallback
                                                                           : nullptr);
    };
    const std::string packing =
        StrCat(first->name, " ", shape_.groups, "x", shape_.depth, "x", shape_.columns, "/",
               shape_.block_size, " at ", layout.first_column, " by ", layout.depth_stride, ",",
               layout.column_stride, " times ", std::bit_cast<int32_t>(layout.scale),
               weights.parameters_by_column ? " by column " : " by block ", weights.default_zero_point);
    const std::byte* packed = weights.Pack(
        lowering, packing, kCacheLine + CheckedMultiply(shape_.groups, PackedBytes(*first)), pack);
    kernel_ = *reinterpret_cast<const ProductKernel* const*>(packed);
    packed_weights_ = packed + kCacheLine;
  };
  // The baseline takes over the memory of a kernel that refuses, if that is enough for it.
  pack_for(chosen, PackedBytes(*baseline) <= PackedBytes(*chosen) ? baseline : nullptr);
  if (!kernel_) pack_for(baseline, nullptr);
  Ensure(kernel_ != nullptr, "the ", baseline->name, " kernel refuses its weights");
  PlanTasks(lowering);
}

MatrixProduct::MatrixProduct(Lowering& lowering, const ProductShape& shape, const View& b, float scale)
    : shape_(shape), target_(lowering.target()), computed_scale_(scale) {
  shape_.weights = b.type;
  kernel_ = CandidatesFor(target_, shape_).front();
  if (shape_.window) {
    packed_by_step_ = lowering.Temporary({shape_.groups, PackedBytes(*kernel_)}, ElementType::kUint8);
    lowering.Emit("pack", [b, scale, kernel = kernel_, to = packed_by_step_](ThreadPool&) {
      for (int64_t group = 0; group < to.dims[0]; ++group) {
        kernel->pack(ComputedMatrix(b, group, 0, b.dims.back(), scale), to.bytes() + group * to.dims[1]);
      }
    });
  } else {
    computed_ = b;
  }
  PlanTasks(lowering);
}

kernels::EpilogueParts MatrixProduct::FusableParts(const Lowering& lowering, const ProductShape& shape,
                                                   const Weights& weights) {
  kernels::EpilogueParts parts = kernels::kWholeEpilogue;
  for (const ProductKernel* kernel : CandidatesFor(lowering.target(), WithWeights(shape, weights)))
    parts &= kernel->fuses;
  return parts;
}

std::string MatrixProduct::StepName(const std::string& operation) const {
  return kernel_->name == "plain" ? operation : StrCat(operation, ".", kernel_->name);
}

int64_t MatrixProduct::PackedBytes(const ProductKernel& kernel) const {
  return RoundUp(kernel.packed_bytes(shape_), kCacheLine);
}

void MatrixProduct::PlanTasks(Lowering& lowering) {
  group_bytes_ = shape_.groups > 1 ? PackedBytes(*kernel_) : 0;
  grid_ = (computed_ ? GridForPackingTasks : GridForPackedWeights)(shape_, *kernel_, lowering.threads());
  if (!kernel_->pack_rows && !computed_) return;
  int64_t bytes = sizeof(Held);
  if (kernel_->pack_rows) {
    most_packed_rows_ = shape_.window ? RowsPackedInConvolution(shape_, *kernel_)
                                      : RoundUp(grid_.MostRows(shape_), kernel_->tile_rows);
    tile_offset_ = bytes += RoundUp(kernel_->packed_rows_bytes(most_packed_rows_, shape_.depth), kCacheLine);
    if (shape_.window) bytes += RoundUp(kernel_->tile_rows * shape_.depth * SizeOf(shape_.left), kCacheLine);
  }
  columns_offset_ = bytes;
  if (computed_) {
    ProductShape part = shape_;
    part.columns = grid_.MostColumns(shape_);
    bytes += kernel_->packed_bytes(part);
  }
  scratch_ = lowering.ScratchPerWorker(bytes);
}

void MatrixProduct::Forget(int worker) const { new (scratch_.For<Held>(worker)) Held(); }

void MatrixProduct::RunBlock(Gemm& gemm, int64_t group, const OutputBlock& block, int worker) const {
  if (scratch_.buffer) Forget(worker);
  Multiply(gemm, group, block, worker);
}

void MatrixProduct::Multiply(Gemm& gemm, int64_t matrix, const OutputBlock& block, int worker) const {
  OutputBlock part = block;
  if (computed_) {
    // The block's columns are packed as a matrix of their own.
    gemm.b = PackColumns(matrix, block, worker);
    gemm.c = static_cast<std::byte*>(gemm.c) + block.column_begin * SizeOf(shape_.result);
    gemm.epilogue = gemm.epilogue.From(0, block.column_begin);
    part = {block.row_begin, block.row_end, 0, gemm.b.columns};
  } else {
    const std::byte* packed = packed_weights_ ? packed_weights_ : packed_by_step_.bytes();
    gemm.b = {packed + matrix * group_bytes_, shape_.depth, shape_.columns};
  }
  kernel_->pack_rows ? MultiplyPackedRows(gemm, matrix, part, worker) : kernel_->multiply(gemm, part);
}

kernels::PackedMatrix MatrixProduct::PackColumns(int64_t matrix, const OutputBlock& block, int worker) const {
  const kernels::WeightMatrix b = ComputedMatrix(computed_, matrix, block.column_begin,
                                                 block.column_end - block.column_begin, computed_scale_);
  std::byte* const packed = scratch_.For<std::byte>(worker) + columns_offset_;
  const std::pair wanted(b.data, block.column_begin);
  if (std::exchange(scratch_.For<Held>(worker)->columns, wanted) != wanted) kernel_->pack(b, packed);
  return {packed, b.depth, b.columns};
}

void MatrixProduct::MultiplyPackedRows(const Gemm& gemm, int64_t matrix, const OutputBlock& block,
                                       int worker) const {
  const int64_t all_rows = block.row_end - block.row_begin;
  if (all_rows <= 0) return;
  const int64_t step = RoundUp(CeilDiv(all_rows, CeilDiv(all_rows, most_packed_rows_)), kernel_->tile_rows);
  Gemm part = gemm;
  part.a = scratch_.For<Held>(worker) + 1;
  for (int64_t row = block.row_begin; row < block.row_end; row += step) {
    const int64_t rows = std::min(step, block.row_end - row);
    const std::pair wanted(matrix, row);
    if (std::exchange(scratch_.For<Held>(worker)->rows, wanted) != wanted) PackRows(gemm, row, rows, worker);
    part.c = static_cast<std::byte*>(gemm.c) + row * gemm.c_stride * SizeOf(shape_.result);
    part.epilogue = gemm.epilogue.From(row, 0);
    kernel_->multiply(part, {0, rows, block.column_begin, block.column_end});
  }
}

// Windows are unfolded, or the prologue applied, a tile at a time, which is still in L1 when it is packed.
void MatrixProduct::PackRows(const Gemm& gemm, int64_t row, int64_t rows, int worker) const {
  const int64_t width = SizeOf(shape_.left), depth = shape_.depth;
  std::byte* const packed = scratch_.For<std::byte>(worker) + sizeof(Held);
  const bool unfolds = gemm.window && !gemm.window->IsIdentity();
  if (unfolds && kernel_->pack_windows) return kernel_->pack_windows(gemm, row, rows, packed);
  Gemm source = gemm;
  if (!unfolds && !gemm.prologue.scale) {
    source.a = static_cast<const std::byte*>(gemm.a) + row * gemm.a_stride * width;
    return kernel_->pack_rows(source, rows, packed);
  }
  std::byte* const tile = scratch_.For<std::byte>(worker) + tile_offset_;
  source.a = tile;
  source.a_stride = depth;
  for (int64_t done = 0; done < rows; done += kernel_->tile_rows) {
    const int64_t first = row + done, count = std::min(kernel_->tile_rows, rows - done);
    if (unfolds) {
      for (int64_t r = 0; r < count; ++r) Unfold(gemm, width, first + r, tile + r * depth * width);
    } else {
      const kernels::StridedRows from = {static_cast<const float*>(gemm.a) + first * gemm.a_stride,
                                         gemm.a_stride};
      kernels::ImageKernelsFor(target_).scale_channels(from, gemm.prologue, count, depth,
                                                       reinterpret_cast<float*>(tile), depth);
    }
    kernel_->pack_rows(source, count, packed + kernel_->packed_rows_bytes(done, depth));
  }
}

}  // namespace graphweld
