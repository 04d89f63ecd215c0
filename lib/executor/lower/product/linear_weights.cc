#include "executor/lower/product/linear_weights.h"

#include <cstdint>

#include "executor/prepare/stored_weights.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/schema/op.h"

namespace graphweld {
namespace {

// The least levels at which activations are rounded to int8: where the node permits it, and where it does
// not.
constexpr int kLevelOfPermittedRounding = 2, kLevelOfAnyRounding = 3;

// The half type that holds a sample of these floats exactly, if they are enough to leave the L2 cache.
ElementType HalfTypeOfSample(const Tensor& weights) {
  constexpr int64_t kFewestWeights = 1 << 16, kSamples = 32;
  if (weights.type() != ElementType::kFloat32 || weights.size() < kFewestWeights)
    return ElementType::kUnknown;
  bool are_bfloat16 = true, are_float16 = true;
  // The samples lie together, since each page that is touched stays in memory.
  for (int64_t i = 0; i < kSamples; ++i) {
    const double weight = weights.DoubleAt(weights.size() / 2 + i);
    are_bfloat16 &= Bfloat16ToFloat(ToBfloat16(weight)) == weight;
    are_float16 &= Float16ToFloat(ToFloat16(weight)) == weight;
  }
  return are_bfloat16 ? ElementType::kBfloat16 : are_float16 ? ElementType::kFloat16 : ElementType::kUnknown;
}

std::optional<LinearWeights> WeightsOfStandardProduct(const Node& node, int level) {
  StoredMatrix matrix = StoredMatrixOf(*node.input(1));
  if (matrix.values.rank() != 2) return std::nullopt;
  float factor = 1;
  if (node.Is("Gemm")) {
    const Op gemm(node);
    if (node.input(2) && gemm.Float("beta") != 1) return std::nullopt;
    if (gemm.Int("transB")) matrix = matrix.Transposed();
    factor = static_cast<float>(gemm.Float("alpha"));
  }
  const int64_t depth = matrix.values.dims()[matrix.transposed],
                columns = matrix.values.dims()[!matrix.transposed];
  return LinearWeights{
      .shape = {.depth = depth,
                .columns = columns,
                .may_round_left = matrix.scales && level >= kLevelOfAnyRounding,
                .half_of_weights = HalfTypeOfSample(matrix.values)},
      .weights = {.data = matrix.values,
                  .scales = matrix.scales,
                  .zero_points = matrix.zero_points,
                  .block_size = matrix.scales && matrix.block[0] < depth ? matrix.block[0] : 0,
                  .parameters_by_column = matrix.scales && matrix.parameters_transposed},
      .layout = matrix.transposed ? WeightLayout{1, depth, 0, factor} : WeightLayout{columns, 1, 0, factor},
      .addend = node.input(2)};
}

std::optional<LinearWeights> WeightsOfNBits(const Node& node, int level) {
  constexpr int64_t kInt8Accuracy = 4;
  const OpOnStoredForms op(node);
  if (!HasRegularBlocks(op)) return std::nullopt;
  const NBitsLayout layout(op);
  const bool permits_rounding = op.Int("accuracy_level") == kInt8Accuracy;
  return LinearWeights{
      .shape = {.depth = layout.depth,
                .columns = layout.columns,
                .may_round_left =
                    level >= (permits_rounding ? kLevelOfPermittedRounding : kLevelOfAnyRounding)},
      .weights = {.data = layout.Values(op.Known(NBitsLayout::kWeights)),
                  .scales = op.Known(NBitsLayout::kScales).Reshaped({layout.columns, layout.blocks()}),
                  .zero_points =
                      PaddedZeroPoints(op.Known(NBitsLayout::kZeroPoints), layout.type, layout.columns),
                  .block_size = layout.block_size,
                  .parameters_by_column = true,
                  .default_zero_point = MiddleOf(layout.type)},
      .layout = {1, layout.padded_depth()},
      .addend = node.input(NBitsLayout::kBias)};
}

}  // namespace

std::optional<LinearWeights> LinearWeightsOf(const Node& node, int level) {
  if (IsMatMulNBits(node)) return WeightsOfNBits(node, level);
  return node.Is("MatMul") || node.Is("Gemm") ? WeightsOfStandardProduct(node, level) : std::nullopt;
}

}  // namespace graphweld
