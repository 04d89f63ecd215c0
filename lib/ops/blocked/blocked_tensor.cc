#include "ops/blocked/blocked_tensor.h"

#include <memory>
#include <utility>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

class BytesOfTensor : public ByteSource {
 public:
  explicit BytesOfTensor(Tensor owner) : owner_(std::move(owner)) {}
  void Release(std::span<const std::byte> part) const override { owner_.ReleasePages(part); }

 private:
  Tensor owner_;
};

}  // namespace

double BlockedTensor::At(int64_t index) const {
  int64_t entry = 0, stride = 1, rest = index;
  for (int i = values.rank() - 1; i >= 0; --i) {
    const int64_t position = rest % values.dims()[i], entries = scales.dims()[i];
    if (entries > 1) entry += (i == axis ? position / block_size : position) * stride;
    stride *= entries;
    rest /= values.dims()[i];
  }
  const double zero_point = zero_points ? zero_points.DoubleAt(zero_points.rank() == 0 ? 0 : entry) : 0;
  return (values.DoubleAt(index) - zero_point) * scales.DoubleAt(entry);
}

ElementType UnsignedTypeOfBits(int64_t bits) {
  if (bits != 2 && bits != 4 && bits != 8)
    Fail(ErrorKind::kUnsupported, "there is no kernel for weights of ", bits, " bits, only for 2, 4 and 8");
  return bits == 2 ? ElementType::kUint2 : bits == 4 ? ElementType::kUint4 : ElementType::kUint8;
}

Tensor Reinterpreted(const Tensor& packed, ElementType type, Dims dims) {
  return Tensor::View(type, std::move(dims), packed.bytes(), std::make_shared<BytesOfTensor>(packed));
}

Tensor PaddedZeroPoints(const Tensor& packed, ElementType type, int64_t rows) {
  return packed ? Reinterpreted(packed, type, {rows, packed.size() / rows * 8 / BitsOf(type)}) : Tensor();
}

Tensor UnpackedZeroPoints(const Tensor& packed, ElementType type, const Dims& dims) {
  if (!packed || packed.size() == 0) return Tensor::Scalar(type, MiddleOf(type));
  const int64_t length = dims.back();
  const Tensor stored = PaddedZeroPoints(packed, type, CheckedProduct(dims) / length);
  const int64_t padded = stored.dims()[1];
  if (padded == length) return stored.Reshaped(dims);
  Tensor zero_points(type, dims);
  for (int64_t i = 0; i < zero_points.size(); ++i)
    zero_points.SetInt(i, stored.IntAt(i / length * padded + i % length));
  return zero_points;
}

}  // namespace graphweld
