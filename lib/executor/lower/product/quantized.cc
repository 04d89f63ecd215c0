// The two operators of dynamically quantized models. Both give the very bits of the reference.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "executor/lower/product/families.h"
#include "executor/lower/product/product.h"
#include "support/text.h"

namespace graphweld {
namespace {

bool IsByte(const Value& value) {
  return value.type.element == ElementType::kUint8 || value.type.element == ElementType::kInt8;
}

// Rounds to even and saturates; NaN gives 0.
uint8_t ToByte(float x, float zero) {
  constexpr float kRounder = 0x1.8p23f;
  const float rounded = std::clamp(x, -256.0f, 256.0f) + kRounder - kRounder + zero;
  return rounded > 0 ? static_cast<uint8_t>(std::min(rounded, 255.0f)) : 0;
}

}  // namespace

bool LowerMatMulInteger(Lowering& lowering, const Node& node) {
  if (!node.Is("MatMulInteger")) return false;
  const Value &weights = *node.input(1), *left_zero = node.input(2), *zeros = node.input(3);
  if (!IsByte(*node.input(0)) || !IsByte(weights) || !weights.is_constant() || weights.type.rank() != 2)
    return false;
  if (left_zero &&
      (left_zero->type.StaticSize() != 1 || left_zero->type.element != node.input(0)->type.element))
    return false;
  if (zeros && (!zeros->is_constant() || zeros->type.element != weights.type.element ||
                (zeros->constant.size() != 1 && DimsOf(*zeros) != Dims{DimsOf(weights)[1]}))) {
    return false;
  }
  const View left = lowering.ReadDense(*node.input(0)),
             zero = left_zero ? lowering.ReadDense(*left_zero) : View();
  const View out = lowering.WriteDense(*node.output());
  const int64_t depth = left.dims.back(), rows = left.size() / depth, columns = out.dims.back();
  const MatrixProduct product(
      lowering, {.rows = rows, .depth = depth, .columns = columns, .left = left.type, .result = out.type},
      {.data = weights.constant, .zero_points = zeros ? zeros->constant : Tensor()}, {columns, 1},
      StrCat("linear integer ", rows, "x", depth, "->", columns));
  lowering.Emit(product.StepName("linear"), [=](ThreadPool& pool) {
    kernels::Gemm gemm = {.a = left.bytes(),
                          .a_stride = depth,
                          .c = out.data<int32_t>(),
                          .c_stride = columns,
                          .a_is_signed = left.type == ElementType::kInt8};
    if (zero) gemm.a_zero_point = gemm.a_is_signed ? +*zero.data<int8_t>() : +*zero.data<uint8_t>();
    product.Run(pool, gemm);
  });
  return true;
}

bool LowerDynamicQuantizeLinear(Lowering& lowering, const Node& node) {
  if (!node.Is("DynamicQuantizeLinear") || !IsFloat32(node.input(0)) || !node.output(0) || !node.output(1) ||
      !node.output(2))
    return false;
  const View in = lowering.ReadDense(*node.input(0)), scale = lowering.WriteDense(*node.output(1));
  const View zero_point = lowering.WriteDense(*node.output(2)), out = lowering.WriteDense(*node.output(0));
  lowering.Emit("quantize", [=](ThreadPool& pool) {
    const float* const x = in.data();
    const int64_t count = in.size();
    float low = 0, high = 0;
    for (int64_t i = 0; i < count; ++i) low = std::min(low, x[i]), high = std::max(high, x[i]);
    const float step = *scale.data() = high == low ? 1 : (high - low) / 255;
    const float zero = *zero_point.data<uint8_t>() = ToByte(-low / step, 0);
    pool.ParallelRanges(count, 4096, [&](int64_t begin, int64_t end, int) {
      std::transform(x + begin, x + end, out.data<uint8_t>() + begin,
                     [=](float each) { return ToByte(each / step, zero); });
    });
  });
  return true;
}

}  // namespace graphweld
