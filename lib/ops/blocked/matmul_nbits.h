// com.microsoft's MatMulNBits: Y = A * transpose((B - zero points) * scales) + bias, where each row of B is
// cut into blocks that have a scale and a zero point of their own.
#pragma once

#include <cstdint>

#include "ops/blocked/blocked_tensor.h"
#include "ops/schema/definition.h"
#include "support/integers.h"

namespace graphweld {

inline bool IsMatMulNBits(const Node& node) {
  return node.op == "MatMulNBits" && node.domain == "com.microsoft" && IsUnderstood(node);
}

// What the attributes say about the weights.
struct NBitsLayout {
  enum Input { kLeft, kWeights, kScales, kZeroPoints, kGroups, kBias };

  // Throws kInput for sizes that make no sense, and kUnsupported for a format without a kernel.
  explicit NBitsLayout(const Op& op);

  int64_t blocks() const { return CeilDiv(depth, block_size); }
  int64_t padded_depth() const { return RoundUp(depth, block_size); }
  // B as [columns, padded_depth] elements of `type`, without a copy.
  Tensor Values(const Tensor& stored) const { return Reinterpreted(stored, type, {columns, padded_depth()}); }
  // As [columns, blocks]: floats as they are stored, and otherwise of `type`.
  Tensor ZeroPoints(const Tensor& stored) const;

  int64_t depth, columns, block_size;
  ElementType type;
};

// These read the operands with Op::Known, and need a node that inference has accepted.
//
// False if an operand but A and the bias is not known, the zero points are floats, `g_idx` moves a row out of
// its block, or B is empty.
bool HasRegularBlocks(const Op& op);
// Regular blocks as a DequantizeLinear takes them whose result, [depth, columns], is the right operand of a
// MatMul.
BlockedTensor StandardFormOfNBits(const Op& op);
// That right operand itself, as `type`. No tensor if an operand is not known.
Tensor DequantizedNBits(const Op& op, ElementType type);

void InferMatMulNBits(Inference& op);
void EvaluateMatMulNBits(Evaluation& op);

}  // namespace graphweld
