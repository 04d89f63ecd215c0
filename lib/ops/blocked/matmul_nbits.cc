#include "ops/blocked/matmul_nbits.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "ops/nn/matrix.h"
#include "ops/nn/operands.h"
#include "support/error.h"

namespace graphweld {
namespace {

using enum NBitsLayout::Input;

// Older files store these operands flat, so either that or the shape itself is accepted.
void RequireShapeOrFlat(const Inference& op, int index, std::string_view name, const Dims& wanted) {
  const std::optional<Dims> dims = op.input(index).StaticDims();
  if (!dims) return;
  const bool fits = CheckedProduct(*dims) == CheckedProduct(wanted) &&
                    (dims->size() < 2 ||
                     (dims->size() == wanted.size() ? *dims == wanted : dims->front() == wanted.front()));
  Require(fits, "the shape of ", name, " is ", ListText(*dims), ", but K, N, bits and block_size need ",
          ListText(wanted));
}

void RequireFittingOperands(const Inference& op, const NBitsLayout& layout) {
  const int64_t per_byte = 8 / BitsOf(layout.type);
  RequireShapeOrFlat(op, kBias, "bias", {layout.columns});
  if (op.input(kWeights).StaticSize() == 0) return;  // An empty B stands for zeros.
  RequireShapeOrFlat(op, kWeights, "B", {layout.columns, layout.blocks(), layout.block_size / per_byte});
  RequireShapeOrFlat(op, kScales, "scales", {layout.columns, layout.blocks()});
  if (const ElementType type = op.input(kZeroPoints).element; type != ElementType::kUnknown) {
    RequireShapeOrFlat(op, kZeroPoints, "zero_points",
                       {layout.columns, CeilDiv(layout.blocks(), IsFloat(type) ? 1 : per_byte)});
  }
  if (op.input(kGroups).StaticSize() != layout.padded_depth())
    RequireShapeOrFlat(op, kGroups, "g_idx", {layout.depth});
}

bool AreWeightsKnown(const Op& op) {
  return std::ranges::all_of(std::initializer_list<int>{kWeights, kScales, kZeroPoints, kGroups},
                             [&](int index) { return !op.HasInput(index) || op.Known(index); });
}

// The block of each row of the right operand.
std::vector<int64_t> BlocksOfRows(const Op& op, const NBitsLayout& layout) {
  const Tensor groups = op.Known(kGroups);
  std::vector<int64_t> blocks(layout.depth);
  for (int64_t k = 0; k < layout.depth; ++k) {
    blocks[k] = groups ? groups.IntAt(k) : k / layout.block_size;
    Require(blocks[k] >= 0 && blocks[k] < layout.blocks(), "g_idx names block ", blocks[k], " of ",
            layout.blocks());
  }
  return blocks;
}

// The first `length` columns of a matrix, as rows. Unlike Transposed, this takes elements of under a byte.
Tensor ColumnsAsRows(const Tensor& matrix, int64_t length) {
  const int64_t rows = matrix.dims()[0], stride = matrix.dims()[1];
  const std::vector<double> from = matrix.ToDoubles();
  std::vector<double> to(length * rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < length; ++j) to[j * rows + i] = from[i * stride + j];
  }
  return Tensor::FromDoubles(matrix.type(), {length, rows}, to);
}

}  // namespace

NBitsLayout::NBitsLayout(const Op& op)
    : depth(op.Int("K")),
      columns(op.Int("N")),
      block_size(op.Int("block_size")),
      type(UnsignedTypeOfBits(op.Int("bits"))) {
  constexpr int64_t kLongest = int64_t{1} << 31;  // Keeps the products of these sizes from overflowing.
  Require(depth > 0 && columns > 0 && depth < kLongest && columns < kLongest, "K and N are ", depth, " and ",
          columns, ", but must be from 1 to ", kLongest - 1);
  Require(block_size >= 16 && block_size < kLongest && std::has_single_bit(static_cast<uint64_t>(block_size)),
          "block_size is ", block_size, ", but must be a power of two from 16 up");
  if (op.Int("weight_prepacked") != 0)
    Fail(ErrorKind::kUnsupported, "its weights are packed for another runtime's kernel");
}

Tensor NBitsLayout::ZeroPoints(const Tensor& stored) const {
  const Dims dims = {columns, blocks()};
  if (!stored) return Tensor::FromInts(type, dims, std::vector<int64_t>(columns * blocks(), MiddleOf(type)));
  return IsFloat(stored.type()) ? stored.Reshaped(dims) : UnpackedZeroPoints(stored, type, dims);
}

bool HasRegularBlocks(const Op& op) {
  if (!AreWeightsKnown(op) || op.Known(kWeights).size() == 0 || IsFloat(op.Known(kZeroPoints).type()))
    return false;
  if (!op.HasInput(kGroups)) return true;
  const NBitsLayout layout(op);
  const std::vector<int64_t> blocks = BlocksOfRows(op, layout);
  for (int64_t k = 0; k < layout.depth; ++k) {
    if (blocks[k] != k / layout.block_size) return false;
  }
  return true;
}

BlockedTensor StandardFormOfNBits(const Op& op) {
  const NBitsLayout layout(op);
  return BlockedTensor{
      .values = ColumnsAsRows(layout.Values(op.Known(kWeights)), layout.depth),
      .scales = ColumnsAsRows(op.Known(kScales).Reshaped({layout.columns, layout.blocks()}), layout.blocks()),
      .zero_points = ColumnsAsRows(layout.ZeroPoints(op.Known(kZeroPoints)), layout.blocks()),
      .axis = 0,
      .block_size = layout.block_size};
}

Tensor DequantizedNBits(const Op& op, ElementType type) {
  const NBitsLayout layout(op);
  if (!AreWeightsKnown(op)) return {};
  const Dims dims = {layout.depth, layout.columns};
  if (op.Known(kWeights).size() == 0) return {type, dims};
  const std::vector<int64_t> blocks = BlocksOfRows(op, layout);
  const std::vector<double> values = layout.Values(op.Known(kWeights)).ToDoubles(),
                            scales = op.Known(kScales).ToDoubles(),
                            zero_points = layout.ZeroPoints(op.Known(kZeroPoints)).ToDoubles();
  std::vector<double> weights(layout.depth * layout.columns);
  for (int64_t column = 0; column < layout.columns; ++column) {
    const int64_t first_value = column * layout.padded_depth(), first_block = column * layout.blocks();
    for (int64_t k = 0; k < layout.depth; ++k) {
      const int64_t block = first_block + blocks[k];
      weights[k * layout.columns + column] = (values[first_value + k] - zero_points[block]) * scales[block];
    }
  }
  return Tensor::FromDoubles(type, dims, weights);
}

void InferMatMulNBits(Inference& op) {
  const NBitsLayout layout(op);
  RequireFittingOperands(op, layout);
  if (op.Known(kGroups).size() >= layout.depth)
    BlocksOfRows(op, layout);  // Refuses a block that is not there.
  op.Set(0, op.input(kLeft).element, MatMulShape(op.input(kLeft).shape, Shape{layout.depth, layout.columns}));
}

// `accuracy_level` only permits a runtime to round A, and the reference does not.
void EvaluateMatMulNBits(Evaluation& op) {
  const Dims dims = op.InferredDims();
  const std::vector<double> bias = DoublesOrZeros(op, kBias, dims.back());
  std::vector<double> sums =
      MatMul(op.input(kLeft), DequantizedNBits(op, ElementType::kFloat64), ElementType::kFloat64).ToDoubles();
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += bias[i % bias.size()];
  op.Set(0, Tensor::FromDoubles(op.input(kLeft).type(), dims, sums));
}

}  // namespace graphweld
