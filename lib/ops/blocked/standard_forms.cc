#include "ops/blocked/standard_forms.h"

#include <utility>

#include "ops/blocked/gather_block_quantized.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/expansion/expansion.h"
#include "ops/reference/blocks.h"
#include "ops/reference/copy.h"

namespace graphweld {
namespace {

[[noreturn]] void FailWithoutConstants() {
  throw OperandNotKnown("its weights are not constants; --freeze-defaults makes initializers constant");
}

Value* DequantizedBlocks(Expansion& op, const BlockedTensor& blocked) {
  if (BitsOf(blocked.values.type()) == 2) op.UseOpset(25);
  Dims blocks = blocked.values.dims();
  blocks[blocked.axis] = CeilDiv(blocks[blocked.axis], blocked.block_size);
  const auto for_each_block = [&](const Tensor& parameter) {
    return parameter ? op.Constant(parameter.dims() == blocks ? parameter : BroadcastTo(parameter, blocks))
                     : nullptr;
  };
  return op.Make(
      "DequantizeLinear",
      {op.Constant(blocked.values), for_each_block(blocked.scales), for_each_block(blocked.zero_points)},
      {{"axis", int64_t{blocked.axis}}, {"block_size", blocked.block_size}});
}

// An embedding: a matrix of integers whose rows are whole blocks.
bool IsTableOfRows(const BlockedTensor& table) {
  return table.values.rank() == 2 && table.axis == 1 && !IsNarrowFloat(table.values.type()) &&
         table.values.dims()[1] % table.block_size == 0 &&
         table.block_size * BitsOf(table.values.type()) % 8 == 0;
}

// Gather takes no element of under a byte, and dequantizing the whole table would cost more than the rest of
// a decoder's step. So this gathers bytes, as [..., block, byte, 1], and takes them apart.
Value* GatheredRows(Expansion& op, const BlockedTensor& table, Value* indices) {
  const int bits = BitsOf(table.values.type());
  const int64_t rows = table.values.dims()[0], width = table.values.dims()[1],
                blocks = width / table.block_size;
  const auto gathered = [&](const Tensor& tensor) {
    return op.Make("Gather", {op.Constant(tensor), indices});
  };
  const Dims byte_dims = {rows, blocks, table.block_size * bits / 8, 1}, block_dims = {rows, blocks, 1, 1};
  Value* codes =
      op.Cast(gathered(Reinterpreted(table.values, ElementType::kUint8, byte_dims)), ElementType::kInt32);
  Dims places;
  for (int shift = 0; shift < 8; shift += bits) places.push_back(int64_t{1} << shift);
  codes = op.Make("Div",
                  {codes, op.Constant(Tensor::FromInts(ElementType::kInt32, {std::ssize(places)}, places))});
  // Adding half the range before the remainder, and taking it off after, extends a sign.
  const auto half = static_cast<double>(-IntegerRangeOf(table.values.type()).lowest);
  if (half > 0) codes = op.Plus(codes, op.Number(half, codes));
  codes = op.Make("Mod", {codes, op.Number(1 << bits, codes)});
  if (half > 0) codes = op.Make("Sub", {codes, op.Number(half, codes)});

  Value* values = op.Cast(codes, table.scales.type());
  if (const Tensor& zero_points = table.zero_points) {
    const Tensor bytes = Converted(zero_points, half > 0 ? ElementType::kInt8 : ElementType::kUint8);
    Value* centres = bytes.rank() == 0 ? op.Constant(bytes) : gathered(bytes.Reshaped(block_dims));
    values = op.Make("Sub", {values, op.Cast(centres, table.scales.type())});
  }
  Dims target(KnownRank(indices), 0);
  target.push_back(width);
  return op.Reshape(op.Make("Mul", {values, gathered(table.scales.Reshaped(block_dims))}), target);
}

}  // namespace

// Weights that DequantizeLinear cannot describe are written as floats.
void ExpandMatMulNBits(Expansion& op) {
  Value *left = op.input(NBitsLayout::kLeft), *weights = nullptr;
  if (HasRegularBlocks(op)) {
    weights = DequantizedBlocks(op, StandardFormOfNBits(op));
  } else {
    Tensor floats = DequantizedNBits(op, KnownElement(op.input(NBitsLayout::kScales)));
    if (!floats) FailWithoutConstants();
    weights = op.Constant(std::move(floats));
  }
  op.Set(0, op.Plus(op.Make("MatMul", {left, weights}), op.input(NBitsLayout::kBias)));
}

void ExpandGatherBlockQuantized(Expansion& op) {
  const std::optional<BlockedTensor> table = TableOfGatherBlockQuantized(op);
  if (!table) FailWithoutConstants();
  const int64_t axis = NormalizeAxis(op.Int("gather_axis"), table->values.rank());
  if (axis == 0 && IsTableOfRows(*table)) return op.Set(0, GatheredRows(op, *table, op.input(1)));
  op.Set(0, op.Make("Gather", {DequantizedBlocks(op, *table), op.input(1)}, {{"axis", axis}}));
}

}  // namespace graphweld
