// The two operators of dynamically quantized models. Both give the very bits of the reference.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "executor/dense/families.h"
#include "kernels/gemm.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Less their zero points, both factors lie within 255. This many products stay below 2^24, so the float
// product sums them exactly.
constexpr int64_t kExactDepth = 256;
constexpr int64_t kBlockRows = 8 * kernels::kTileRows;
constexpr int64_t kBlockColumns = 256;

bool IsByte(const Value& value) {
  return value.type.element == ElementType::kUint8 || value.type.element == ElementType::kInt8;
}

int ByteAt(const View& view, int64_t i) {
  return view.type == ElementType::kInt8 ? view.data<int8_t>()[i] : view.data<uint8_t>()[i];
}

class IntegerProduct {
 public:
  IntegerProduct(Lowering& lowering, const Node& node)
      : kernels_(&kernels::GemmKernelsFor(lowering.target())),
        left_(lowering.ReadDense(*node.input(0))),
        zero_(node.input(2) ? lowering.ReadDense(*node.input(2)) : View()),
        out_(lowering.WriteDense(*node.output())),
        depth_(left_.dims.back()),
        columns_(out_.dims.back()),
        scratch_(lowering.ScratchPerWorker(kBlockRows * (kExactDepth + kBlockColumns) * sizeof(float))) {
    const std::vector<int64_t> weights = node.input(1)->constant.ToInts();
    const std::vector<int64_t> zeros =
        node.input(3) ? node.input(3)->constant.ToInts() : std::vector<int64_t>{0};
    std::vector<float> centred(weights.size());
    for (size_t i = 0; i < weights.size(); ++i)
      centred[i] = static_cast<float>(weights[i] - zeros[i % zeros.size()]);
    for (int64_t k = 0; k < depth_; k += kExactDepth) {
      const int64_t depth = std::min(kExactDepth, depth_ - k);
      parts_.push_back(kernels_->pack({centred.data() + k * columns_, depth, columns_, columns_, 1},
                                      lowering.AllocateWeights(kernels_->PackedSize(depth, columns_))));
    }
  }

  void operator()(ThreadPool& pool) const {
    const int64_t rows = left_.size() / depth_;
    pool.ParallelFor(CeilDiv(rows, kBlockRows), [&](int64_t block, int worker) {
      MultiplyRows(block * kBlockRows, std::min(kBlockRows, rows - block * kBlockRows), scratch_.For(worker));
    });
  }

 private:
  void MultiplyRows(int64_t first, int64_t rows, float* scratch) const {
    float *const a = scratch, *const c = scratch + kBlockRows * kExactDepth;
    uint32_t* const out = out_.data<uint32_t>() + first * columns_;  // Unsigned, since the sums wrap.
    const int zero = zero_ ? ByteAt(zero_, 0) : 0;
    std::fill_n(out, rows * columns_, 0);
    int64_t k = 0;
    for (const kernels::PackedMatrix& part : parts_) {
      for (int64_t r = 0; r < rows; ++r) {
        for (int64_t i = 0; i < part.depth; ++i)
          a[r * kExactDepth + i] = static_cast<float>(ByteAt(left_, (first + r) * depth_ + k + i) - zero);
      }
      for (int64_t column = 0; column < columns_; column += kBlockColumns) {
        const int64_t columns = std::min(kBlockColumns, columns_ - column);
        kernels_->multiply({a,
                            kExactDepth,
                            {part.data + column * part.depth, part.depth, columns},
                            c,
                            kBlockColumns,
                            part.depth},
                           {0, rows, 0, columns});
        for (int64_t r = 0; r < rows; ++r) {
          for (int64_t j = 0; j < columns; ++j)
            out[r * columns_ + column + j] += static_cast<int32_t>(c[r * kBlockColumns + j]);
        }
      }
      k += part.depth;
    }
  }

  const kernels::GemmKernels* kernels_;
  View left_, zero_, out_;
  int64_t depth_, columns_;
  Scratch scratch_;
  std::vector<kernels::PackedMatrix> parts_;  // Of the depth.
};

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
  lowering.Emit("linear.integer", IntegerProduct(lowering, node));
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
