#include "ops/blocked/gather_block_quantized.h"

#include <algorithm>
#include <bit>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int kTableValues = 0, kTableIndices = 1, kTableScales = 2, kTableZeroPoints = 3;

// Bytes hold several elements of the last axis each, as `bits` says. Any other type stands for itself.
ElementType ElementOfTable(const Op& op, ElementType stored) {
  return stored == ElementType::kUint8 ? UnsignedTypeOfBits(op.Int("bits")) : stored;
}

int64_t ElementsPerStored(const Op& op, ElementType stored) {
  return BitsOf(stored) / BitsOf(ElementOfTable(op, stored));
}

// A stated size of 0 makes the whole axis one block.
int64_t BlockSizeOfTable(const Op& op, int64_t length) {
  const int64_t size = op.Int("block_size");
  Require(size == 0 || (size >= 16 && std::has_single_bit(static_cast<uint64_t>(size))), "block_size is ",
          size, ", but must be a power of two from 16 up");
  return size > 0 ? size : std::max<int64_t>(length, 1);
}

void RequireFittingParameters(const Inference& op, const Dims& table) {
  const ElementType stored = op.input(kTableValues).element;
  const int axis = NormalizeAxis(op.Int("quantize_axis"), static_cast<int>(table.size()));
  Dims blocks = table;
  blocks[axis] = CeilDiv(table[axis], BlockSizeOfTable(op, table[axis]));
  if (std::optional<Dims> scales = op.input(kTableScales).StaticDims()) {
    // Only a table of narrow floats may share its scales along another axis.
    for (size_t i = 0; IsNarrowFloat(stored) && i < std::min(blocks.size(), scales->size()); ++i) {
      if (i != axis && (*scales)[i] == 1) blocks[i] = 1;
    }
    Require(*scales == blocks, "the shape of scales is ", ListText(*scales),
            ", but data and block_size need ", ListText(blocks));
  }
  blocks.back() = CeilDiv(blocks.back(), ElementsPerStored(op, stored));
  if (const std::optional<Dims> zero_points = op.input(kTableZeroPoints).StaticDims()) {
    Require(*zero_points == blocks, "the shape of zero_points is ", ListText(*zero_points),
            ", but data and block_size need ", ListText(blocks));
  }
}

}  // namespace

std::optional<BlockedTensor> TableOfGatherBlockQuantized(const Op& op) {
  BlockedTensor table = {op.Known(kTableValues), op.Known(kTableScales), op.Known(kTableZeroPoints)};
  if (!table.values || !table.scales || (op.HasInput(kTableZeroPoints) && !table.zero_points))
    return std::nullopt;
  table.axis = NormalizeAxis(op.Int("quantize_axis"), table.values.rank());
  if (const ElementType stored = table.values.type(); stored == ElementType::kUint8) {
    Dims dims = table.values.dims();
    dims.back() *= ElementsPerStored(op, stored);
    table.values = Reinterpreted(table.values, ElementOfTable(op, stored), dims);
    table.zero_points = UnpackedZeroPoints(table.zero_points, table.values.type(), table.scales.dims());
  }
  table.block_size = BlockSizeOfTable(op, table.values.dims()[table.axis]);
  return table;
}

void InferGatherBlockQuantized(Inference& op) {
  const Type &data = op.input(kTableValues), &indices = op.input(kTableIndices);
  const ElementType element = op.input(kTableScales).element;
  if (!data.shape || data.element == ElementType::kUnknown) return op.Set(0, element, std::nullopt);
  const int axis = NormalizeAxis(op.Int("gather_axis"), data.rank());
  Shape shape = *data.shape;
  shape.back() = shape.back() * ElementsPerStored(op, data.element);
  if (const std::optional<Dims> table = ToConstants(shape)) RequireFittingParameters(op, *table);
  if (!indices.shape) return op.Set(0, element, std::nullopt);
  shape.insert(shape.erase(shape.begin() + axis), indices.shape->begin(), indices.shape->end());
  op.Set(0, element, shape);
}

void EvaluateGatherBlockQuantized(Evaluation& op) {
  Tensor result(op.input(kTableScales).type(), op.InferredDims());
  const BlockedTensor table = TableOfGatherBlockQuantized(op).value();
  const Dims& dims = table.values.dims();
  const int axis = NormalizeAxis(op.Int("gather_axis"), table.values.rank());
  const int64_t length = dims[axis], run = CheckedProduct(std::span(dims).subspan(axis + 1));
  const std::vector<int64_t> indices = op.input(kTableIndices).ToInts();
  for (int64_t at = 0; at < result.size(); at += run) {
    const int64_t outer = at / run / std::ssize(indices), index = indices[at / run % std::ssize(indices)];
    if (index < -length || index >= length) continue;
    const int64_t first = (outer * length + (index < 0 ? index + length : index)) * run;
    for (int64_t i = 0; i < run; ++i) result.SetDouble(at + i, table.At(first + i));
  }
  op.Set(0, result);
}

}  // namespace graphweld
