#include "ops/reference/copy.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "ops/reference/broadcast.h"
#include "support/error.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

// Runs of a transposition are cut to this length, so that the cache lines of the source that one run touches
// are still in L1 for the next.
constexpr int64_t kTransposeStrip = 64;

template <int kSize>
void CopyStrided(const std::byte* from, int64_t step, std::byte* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * kSize, from + i * step * kSize, kSize);
}

void CopyRun(int size, const std::byte* from, int64_t step, std::byte* to, int64_t count) {
  if (step == 1) {
    std::memcpy(to, from, count * size);
    return;
  }
  switch (size) {
    case 1:
      return CopyStrided<1>(from, step, to, count);
    case 2:
      return CopyStrided<2>(from, step, to, count);
    case 4:
      return CopyStrided<4>(from, step, to, count);
    default:
      return CopyStrided<8>(from, step, to, count);
  }
}

// to[r][c] = from[c * step + r]. Each tile passes through a buffer: read in place, rows that are a multiple
// of 4 KiB apart would evict each other from L1.
void TransposeMatrix(int size, const std::byte* from, int64_t step, std::byte* to, int64_t rows,
                     int64_t columns) {
  constexpr int64_t kPitch = kTransposeStrip + 4;
  std::vector<std::byte> tile(kTransposeStrip * kPitch * size);
  for (int64_t top = 0; top < rows; top += kTransposeStrip) {
    const int64_t height = std::min(kTransposeStrip, rows - top);
    for (int64_t left = 0; left < columns; left += kTransposeStrip) {
      const int64_t width = std::min(kTransposeStrip, columns - left);
      for (int64_t c = 0; c < width; ++c)
        CopyRun(size, from + ((left + c) * step + top) * size, 1, &tile[c * kPitch * size], height);
      for (int64_t r = 0; r < height; ++r)
        CopyRun(size, &tile[r * size], kPitch, to + ((top + r) * columns + left) * size, width);
    }
  }
}

bool SharesBytes(ElementType type) { return BitsOf(type) < 8; }

// The same elements in another type of 8 bits or fewer, code by code.
Tensor WithCodesIn(const Tensor& source, ElementType type) {
  Tensor result(type, source.dims());
  for (int64_t i = 0; i < source.size(); ++i) SetCode(result, i, CodeAt(source, i));
  return result;
}

// Appends the strings to `pool`, and gives their positions there. Moving those moves the strings.
Tensor Pooled(const Tensor& strings, std::vector<std::string>& pool) {
  Require(strings.type() == ElementType::kString, "the operands differ in element type");
  Tensor positions(ElementType::kInt64, strings.dims());
  const std::span<int64_t> values = positions.mutable_values<int64_t>();
  std::iota(values.begin(), values.end(), std::ssize(pool));
  pool.insert(pool.end(), strings.strings().begin(), strings.strings().end());
  return positions;
}

Tensor StringsAt(const Tensor& positions, const std::vector<std::string>& pool) {
  std::vector<std::string> strings;
  for (const int64_t position : positions.values<int64_t>()) strings.push_back(pool[position]);
  return Tensor::Strings(positions.dims(), std::move(strings));
}

}  // namespace

void RequireNumeric(ElementType type) {
  if (!IsNumeric(type)) Fail(ErrorKind::kUnsupported, "no kernel for element type ", NameOf(type));
}

Tensor StridedCopy(const Tensor& source, Dims dims, const Dims& strides, int64_t offset) {
  if (source.type() == ElementType::kString) {
    std::vector<std::string> pool;
    return StringsAt(StridedCopy(Pooled(source, pool), std::move(dims), strides, offset), pool);
  }
  RequireNumeric(source.type());
  if (SharesBytes(source.type())) {
    const Tensor unpacked = WithCodesIn(source, ElementType::kUint8);
    return WithCodesIn(StridedCopy(unpacked, std::move(dims), strides, offset), source.type());
  }
  Tensor result(source.type(), std::move(dims));
  const int size = SizeOf(source.type());
  const std::byte* from = source.bytes().data();
  std::byte* to = result.mutable_bytes().data();
  if (result.rank() == 2 && strides[0] == 1 && strides[1] >= kTransposeStrip) {
    TransposeMatrix(size, from + offset * size, strides[1], to, result.dims()[0], result.dims()[1]);
    return result;
  }
  const Dims both[] = {strides, StridesOf(result.dims())};
  const StridedRuns runs(result.dims(), both);
  const int64_t step = runs.step(0);
  const int64_t strip = step >= kTransposeStrip ? kTransposeStrip : runs.length();
  for (int64_t start = 0; start < runs.length(); start += strip) {
    const int64_t count = std::min(strip, runs.length() - start);
    runs.ForEach([&](std::span<const int64_t> at) {
      CopyRun(size, from + (offset + at[0] + start * step) * size, step, to + (at[1] + start) * size, count);
    });
  }
  return result;
}

void CopyElements(const Tensor& source, int64_t from, Tensor& target, int64_t to, int64_t count) {
  RequireNumeric(source.type());
  Require(source.type() == target.type(), "the operands differ in element type");
  if (count == 0) return;
  if (SharesBytes(source.type())) {
    for (int64_t i = 0; i < count; ++i) SetCode(target, to + i, CodeAt(source, from + i));
    return;
  }
  const int size = SizeOf(source.type());
  std::memcpy(target.mutable_bytes().data() + to * size, source.bytes().data() + from * size, count * size);
}

Tensor Transposed(const Tensor& source, std::span<const int64_t> permutation) {
  const Dims source_strides = StridesOf(source.dims());
  Dims dims, strides;
  for (int64_t axis : permutation) {
    dims.push_back(source.dims()[axis]);
    strides.push_back(source_strides[axis]);
  }
  return StridedCopy(source, std::move(dims), strides);
}

Tensor BroadcastTo(const Tensor& source, const Dims& dims) {
  return source.dims() == dims ? source : StridedCopy(source, dims, BroadcastStrides(source.dims(), dims));
}

Tensor Sliced(const Tensor& source, int axis, int64_t start, int64_t length) {
  const Dims strides = StridesOf(source.dims());
  Dims dims = source.dims();
  dims[axis] = length;
  return StridedCopy(source, std::move(dims), strides, start * strides[axis]);
}

Tensor Taken(const Tensor& source, int axis, std::span<const int64_t> positions, const Tensor& fill) {
  if (source.type() == ElementType::kString && !fill) {
    std::vector<std::string> pool;
    return StringsAt(Taken(Pooled(source, pool), axis, positions), pool);
  }
  RequireNumeric(source.type());
  Dims dims = source.dims();
  dims[axis] = std::ssize(positions);
  Tensor result(source.type(), std::move(dims));
  if (result.size() == 0) return result;
  const AxisLayout layout(source.dims(), axis);
  const int size = SizeOf(source.type());  // 0 for elements that share bytes.
  const std::byte* from = source.bytes().data();
  std::byte* to = result.mutable_bytes().data();
  int64_t written = 0;
  for (int64_t o = 0; o < layout.outer; ++o) {
    for (int64_t position : positions) {
      if (size == 0 && position < 0) {
        for (int64_t i = 0; i < layout.inner; ++i) CopyElements(fill, 0, result, written + i);
      } else if (size == 0) {
        CopyElements(source, layout.Offset(o, position, 0), result, written, layout.inner);
      } else if (position < 0) {
        CopyRun(size, fill.bytes().data(), 0, to + written * size, layout.inner);
      } else {
        CopyRun(size, from + layout.Offset(o, position, 0) * size, 1, to + written * size, layout.inner);
      }
      written += layout.inner;
    }
  }
  return result;
}

Tensor Concatenated(std::span<const Tensor> parts, int axis) {
  Require(!parts.empty(), "there is nothing to concatenate");
  if (parts[0].type() == ElementType::kString) {
    std::vector<std::string> pool;
    std::vector<Tensor> positions;
    for (const Tensor& part : parts) positions.push_back(Pooled(part, pool));
    return StringsAt(Concatenated(positions, axis), pool);
  }
  RequireNumeric(parts[0].type());
  Dims dims = parts[0].dims();
  dims[axis] = 0;
  for (const Tensor& part : parts) {
    bool fits = part.rank() == std::ssize(dims);
    for (int i = 0; fits && i < part.rank(); ++i) fits = i == axis || part.dims()[i] == dims[i];
    if (!fits)
      Fail(ErrorKind::kInput, "cannot concatenate ", ListText(parts[0].dims()), " and ",
           ListText(part.dims()));
    dims[axis] += part.dims()[axis];
  }
  Tensor result(parts[0].type(), dims);
  if (result.size() == 0) return result;
  const AxisLayout layout(dims, axis);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    const int64_t run = part.dims()[axis] * layout.inner;
    for (int64_t o = 0; o < layout.outer; ++o)
      CopyElements(part, o * run, result, layout.Offset(o, start, 0), run);
    start += part.dims()[axis];
  }
  return result;
}

}  // namespace graphweld
