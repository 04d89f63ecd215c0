// Random numbers without a seed. Each is a hash of its position in one stream, so threads draw apart.
#include <algorithm>
#include <array>
#include <numbers>
#include <random>

#include "executor/lower/sampling/families.h"
#include "kernels/rows/elementwise.h"
#include "ops/schema/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr int64_t kNoiseBlock = 1024;

// SplitMix64, by Steele, Lea and Flood.
uint64_t RandomBitsAt(uint64_t position) {
  uint64_t bits = position * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// In [0, 1), from the lowest 24 bits.
float UnitFloatOf(uint64_t bits) {
  return static_cast<float>(static_cast<int32_t>(bits & 0xffffff)) * 0x1p-24f;
}

// Box and Muller's transform: sqrt(-2 log u) cos(2 pi v).
void DrawNormal(const kernels::ElementwiseKernels& kernels, uint64_t position, float* out, int64_t count) {
  std::array<float, kNoiseBlock> angles;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t bits = RandomBitsAt(position + i);
    out[i] = 1 - UnitFloatOf(bits);
    angles[i] = 2 * std::numbers::pi_v<float> * UnitFloatOf(bits >> 32);
  }
  constexpr float kMinusTwo = -2;
  kernels.unary(kernels::UnaryOp::kLog, out, out, count);
  kernels.binary(kernels::BinaryOp::kMul, {out}, {&kMinusTwo, true}, out, count);
  kernels.unary(kernels::UnaryOp::kSqrt, out, out, count);
  kernels.unary(kernels::UnaryOp::kCos, angles.data(), angles.data(), count);
  kernels.binary(kernels::BinaryOp::kMul, {out}, {angles.data()}, out, count);
}

void DrawUniform(const kernels::ElementwiseKernels&, uint64_t position, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = UnitFloatOf(RandomBitsAt(position + i));
}

}  // namespace

bool LowerNoise(Lowering& lowering, const Node& node) {
  const bool is_normal = node.Is("RandomNormal") || node.Is("RandomNormalLike");
  if (!is_normal && !node.Is("RandomUniform") && !node.Is("RandomUniformLike")) return false;
  const Op op(node);
  if (op.Has("seed") || !IsFloat32(node.output())) return false;
  const auto offset = static_cast<float>(op.Float(is_normal ? "mean" : "low"));
  const auto scale = static_cast<float>(is_normal ? op.Float("scale") : op.Float("high") - offset);
  const auto draw = is_normal ? DrawNormal : DrawUniform;
  const kernels::ElementwiseKernels* kernels = &kernels::ElementwiseKernelsFor(lowering.target());
  const View out = lowering.WriteDense(*node.output());
  lowering.Emit("noise", [=, size = out.size()](ThreadPool& pool) {
    // Drawn on each run, so that processes which were forked from one server do not draw alike.
    std::random_device entropy;
    const uint64_t start = uint64_t{entropy()} << 32 | entropy();
    pool.ParallelFor(CeilDiv(size, kNoiseBlock), [&](int64_t block, int) {
      const int64_t first = block * kNoiseBlock, count = std::min(kNoiseBlock, size - first);
      float* const draws = out.data() + first;
      draw(*kernels, start + first, draws, count);
      kernels->binary(kernels::BinaryOp::kMul, {draws}, {&scale, true}, draws, count);
      kernels->binary(kernels::BinaryOp::kAdd, {draws}, {&offset, true}, draws, count);
    });
  });
  return true;
}

}  // namespace graphweld
