#include "executor/prepare/stored_weights.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "executor/prepare/half_precision.h"
#include "kernels/gemm/blocked/layout.h"
#include "ops/blocked/gather_block_quantized.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int kMostConversions = 5;

bool IsConversion(const Node* node) {
  return node && (node->Is("Cast") || node->Is("Transpose") || node->Is("DequantizeLinear"));
}

bool IsSingleOrHalf(ElementType type) { return type == ElementType::kFloat32 || IsHalf(type); }

// Most values that are asked about are activations, which this tells without allocating.
const Value* ConstantBehind(const Value& value) {
  const Value* source = &value;
  for (int step = 0; step < kMostConversions && IsConversion(source->producer); ++step)
    source = source->producer->input(0);
  return source->is_constant() && source->constant.size() > 0 ? source : nullptr;
}

// False for parameters that do not fit, so that the node's evaluation gets to refuse them.
bool TakeParameters(const Node& dequantize, StoredMatrix& matrix) {
  const ElementType type = matrix.values.type();
  const bool has_few_bits = IsNarrowInteger(type) || (IsInteger(type) && BitsOf(type) == 8);
  const Tensor& scales = dequantize.input(1)->constant;
  const Tensor zero_points = dequantize.input(2) ? dequantize.input(2)->constant : Tensor();
  if (matrix.scales || !has_few_bits || matrix.values.rank() != 2 || !IsSingleOrHalf(scales.type()) ||
      (dequantize.input(2) && (zero_points.type() != type || zero_points.size() != scales.size()))) {
    return false;
  }
  const Dims& stored = matrix.values.dims();
  matrix.block = {stored[matrix.transposed], stored[!matrix.transposed]};
  Dims entries = {1, 1};
  if (scales.size() != 1) {
    const Op op(dequantize);
    const int64_t stated_axis = op.FindInt("axis").value_or(1), size = op.FindInt("block_size").value_or(0);
    if (stated_axis < -2 || stated_axis > 1) return false;
    const int axis = NormalizeAxis(stated_axis, 2);
    if (size > 0) entries[1 - axis] = std::exchange(matrix.block[1 - axis], 1);
    const int64_t length = matrix.block[axis];
    matrix.block[axis] = std::clamp<int64_t>(size, 1, length);
    entries[axis] = CeilDiv(length, matrix.block[axis]);
    if (scales.dims() != (size > 0 ? entries : Dims{length})) return false;
    if (zero_points && zero_points.dims() != scales.dims()) return false;
  }
  matrix.parameters_transposed = false;
  matrix.scales = scales.Reshaped(entries);
  if (zero_points) matrix.zero_points = zero_points.Reshaped(entries);
  return true;
}

// For a value that has a ConstantBehind it.
std::optional<StoredMatrix> TraceConversions(const Value& value) {
  if (value.is_constant()) return StoredMatrix{value.constant};
  const Node& node = *value.producer;
  std::optional<StoredMatrix> matrix = TraceConversions(*node.input(0));
  if (!matrix) return std::nullopt;
  if (node.Is("Transpose")) {
    const bool swaps = matrix->values.rank() == 2 && PermutationOf(Op(node), 2)[0] == 1;
    return swaps ? std::optional(matrix->Transposed()) : std::nullopt;
  }
  if (!IsSingleOrHalf(value.type.element)) return std::nullopt;
  if (node.Is("DequantizeLinear")) return TakeParameters(node, *matrix) ? matrix : std::nullopt;
  // Rounding dequantized weights to half precision changes them far less than quantizing them did.
  const bool widens = IsHalf(matrix->values.type()) && value.type.element == ElementType::kFloat32;
  return widens || matrix->scales ? matrix : std::nullopt;
}

// The kernels apply a scale to a run of one column.
bool HasProductKernel(const StoredMatrix& right) {
  if (!right.scales) return true;
  const Dims& dims = right.values.dims();
  const int64_t depth = dims[right.transposed], columns = dims[!right.transposed];
  return (right.block[1] == 1 || right.block[1] == columns) && kernels::TakesBlocks(right.block[0], depth);
}

bool ReadsStoredForm(const Use& use, const StoredMatrix& matrix) {
  const Node& node = *use.node;
  if (node.is_sink() || node.graph->owner || !node.output()) return false;
  if (use.index == 0 && IsConversion(&node)) return StoredFormOf(*node.output()) != nullptr;
  if (IsMatMulNBits(node) || IsGatherBlockQuantized(node))
    return use.index == NBitsLayout::kScales && !matrix.scales && !matrix.transposed;
  if (node.Is("MatMulInteger")) return use.index == 1;
  if (!IsSingleOrHalf(node.input(use.index)->type.element)) return false;
  const int rank = matrix.values.rank();
  if (node.Is("Gather")) return use.index == 0 && rank == 2 && !node.input(1)->is_constant();
  if (node.Is("LSTM") || node.Is("GRU") || node.Is("RNN")) return rank == 3 && use.index > 0 && use.index < 3;
  if (use.index != 1) return false;
  if (node.Is("MatMul")) return rank == 2 && HasProductKernel(matrix);
  if (node.Is("Gemm")) {
    const Op gemm(node);
    return rank == 2 && (matrix.scales || gemm.FindFloat("alpha") == 1) &&
           (!node.input(2) || gemm.FindFloat("beta") == 1) &&
           HasProductKernel(gemm.Int("transB") ? matrix.Transposed() : matrix);
  }
  // Folding a BatchNormalization into the filters saves a step, and needs them as floats.
  const Node* next = node.output()->SoleUser();
  return node.Is("Conv") && rank >= 3 && rank <= 4 && !(next && next->Is("BatchNormalization"));
}

}  // namespace

StoredMatrix StoredMatrix::Transposed() const {
  return {values, !transposed, scales, zero_points, !parameters_transposed, {block[1], block[0]}};
}

const Value* StoredFormOf(const Value& value) {
  const Value* stored = value.producer ? ConstantBehind(value) : nullptr;
  if (!stored) return nullptr;
  // Folding this Transpose frees the constant, and lets the passes work on the result.
  if (value.ProducedBy("Transpose") && stored->SoleUser() == value.producer && IsFloat(stored->type.element))
    return nullptr;
  const std::optional<StoredMatrix> matrix = TraceConversions(value);
  const auto reads_it = [&](const Use& use) { return ReadsStoredForm(use, *matrix); };
  return matrix && std::ranges::all_of(value.uses, reads_it) ? stored : nullptr;
}

StoredMatrix StoredMatrixOf(const Value& value) {
  return value.is_constant() || StoredFormOf(value) ? *TraceConversions(value) : StoredMatrix();
}

Tensor OpOnStoredForms::Known(int index) const {
  return HasInput(index) ? StoredMatrixOf(*node().input(index)).values : Tensor();
}

Tensor Materialized(const Model& model, const Value& value) {
  if (value.is_constant()) return value.constant;
  std::vector<Datum> operands;
  for (const Value* input : value.producer->inputs)
    operands.emplace_back(input ? Materialized(model, *input) : Tensor());
  return EvaluateNode(model, *value.producer, operands).front().tensor;
}

Tensor Widened(const Tensor& stored) {
  if (stored.type() == ElementType::kFloat32) return stored;
  Tensor floats(ElementType::kFloat32, stored.dims());
  std::ranges::transform(stored.values<uint16_t>(), floats.mutable_values<float>().begin(),
                         stored.type() == ElementType::kFloat16 ? Float16ToFloat : Bfloat16ToFloat);
  return floats;
}

}  // namespace graphweld
