#include "ops/reference/blocks.h"

#include <algorithm>
#include <vector>

#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

constexpr int64_t kBlock = 512;  // Two operands and a result fit L1.

template <typename T>
Tensor Map(ElementType type, std::span<const Tensor> operands, const BlockFunction<T>& function) {
  RequireNumeric(type);
  Dims dims;
  for (const Tensor& operand : operands) {
    RequireNumeric(operand.type());
    dims = BroadcastDims(dims, operand.dims());
  }
  Tensor result(type, dims);
  std::vector<Dims> strides;
  for (const Tensor& operand : operands) strides.push_back(BroadcastStrides(operand.dims(), dims));
  const StridedRuns runs(dims, strides);
  const int64_t block = std::min(kBlock, runs.length());
  std::vector<T> buffer((operands.size() + 1) * block);
  std::vector<const T*> blocks;
  for (size_t k = 0; k < operands.size(); ++k) blocks.push_back(buffer.data() + k * block);

  int64_t written = 0;
  runs.ForEach([&](std::span<const int64_t> offsets) {
    for (int64_t start = 0; start < runs.length(); start += block) {
      const int64_t count = std::min(block, runs.length() - start);
      for (int k = 0; k < std::ssize(operands); ++k) {
        const std::span<T> in(buffer.data() + k * block, count);
        if (runs.step(k) != 0) {
          ReadElements(operands[k], offsets[k] + start, in);
        } else if (start == 0) {
          ReadElements(operands[k], offsets[k], in.first(1));
          std::fill(in.begin() + 1, in.end(), in[0]);
        }
      }
      const std::span<T> out(buffer.data() + operands.size() * block, count);
      function(blocks, out);
      WriteElements(result, written, out);
      written += count;
    }
  });
  return result;
}

template <typename T>
void CopyBlock(std::span<const T* const> operands, std::span<T> out) {
  std::copy_n(operands[0], out.size(), out.begin());
}

bool IsReal(ElementType type) { return IsFloat(type) || IsNarrowFloat(type); }

Tensor Narrowed(const Tensor& source, ElementType type, Narrowing narrowing) {
  Tensor result(type, source.dims());
  std::vector<double> buffer(kBlock);
  for (int64_t first = 0; first < source.size(); first += kBlock) {
    const std::span<double> block(buffer.data(), std::min(kBlock, source.size() - first));
    ReadElements(source, first, block);
    WriteElements(result, first, block, narrowing);
  }
  return result;
}

}  // namespace

Tensor MapDoubles(ElementType result, std::span<const Tensor> operands,
                  const BlockFunction<double>& function) {
  return Map(result, operands, function);
}

Tensor MapInts(ElementType result, std::span<const Tensor> operands, const BlockFunction<int64_t>& function) {
  return Map(result, operands, function);
}

Tensor Converted(const Tensor& source, ElementType type, Narrowing narrowing) {
  if (source.type() == type) return source;
  if (IsNarrowFloat(type)) return Narrowed(source, type, narrowing);
  // The narrow integers wrap, from floats too, as in ONNX's conformance data.
  const bool through_integers = IsNarrowInteger(type) || !(IsReal(source.type()) || IsReal(type));
  if (through_integers) return MapInts(type, {&source, 1}, CopyBlock<int64_t>);
  return MapDoubles(type, {&source, 1}, CopyBlock<double>);
}

}  // namespace graphweld
