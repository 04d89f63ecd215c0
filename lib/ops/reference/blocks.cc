#include "ops/reference/blocks.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"

namespace graphweld {
namespace {

constexpr int64_t kBlock = 512;  // Two operands and a result fit L1.

void Load(const Tensor& tensor, int64_t offset, std::span<double> out) {
  if (tensor.type() != ElementType::kFloat32) {
    for (size_t i = 0; i < out.size(); ++i) out[i] = tensor.DoubleAt(offset + i);
    return;
  }
  const std::byte* from = tensor.bytes().data() + offset * sizeof(float);
  for (size_t i = 0; i < out.size(); ++i) {
    float value = 0;
    std::memcpy(&value, from + i * sizeof(float), sizeof(float));  // A mapped weight may be unaligned.
    out[i] = value;
  }
}

void Load(const Tensor& tensor, int64_t offset, std::span<int64_t> out) {
  for (size_t i = 0; i < out.size(); ++i) out[i] = tensor.IntAt(offset + i);
}

void Store(std::span<const double> values, Tensor& tensor, int64_t offset) {
  if (tensor.type() != ElementType::kFloat32) {
    for (size_t i = 0; i < values.size(); ++i) tensor.SetDouble(offset + i, values[i]);
    return;
  }
  float* to = tensor.mutable_values<float>().data() + offset;
  for (size_t i = 0; i < values.size(); ++i) to[i] = static_cast<float>(values[i]);
}

void Store(std::span<const int64_t> values, Tensor& tensor, int64_t offset) {
  for (size_t i = 0; i < values.size(); ++i) tensor.SetInt(offset + i, values[i]);
}

template <typename T>
Tensor Map(ElementType type, std::span<const Tensor> operands, const BlockFunction<T>& function) {
  RequirePlain(type);
  Dims dims;
  for (const Tensor& operand : operands) {
    RequirePlain(operand.type());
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
          Load(operands[k], offsets[k] + start, in);
        } else if (start == 0) {
          Load(operands[k], offsets[k], in.first(1));
          std::fill(in.begin() + 1, in.end(), in[0]);
        }
      }
      const std::span<T> out(buffer.data() + operands.size() * block, count);
      function(blocks, out);
      Store(out, result, written);
      written += count;
    }
  });
  return result;
}

template <typename T>
void CopyBlock(std::span<const T* const> operands, std::span<T> out) {
  std::copy_n(operands[0], out.size(), out.begin());
}

}  // namespace

Tensor MapDoubles(ElementType result, std::span<const Tensor> operands,
                  const BlockFunction<double>& function) {
  return Map(result, operands, function);
}

Tensor MapInts(ElementType result, std::span<const Tensor> operands, const BlockFunction<int64_t>& function) {
  return Map(result, operands, function);
}

Tensor Converted(const Tensor& source, ElementType type) {
  if (source.type() == type) return source;
  if (IsFloat(source.type()) || IsFloat(type)) return MapDoubles(type, {&source, 1}, CopyBlock<double>);
  return MapInts(type, {&source, 1}, CopyBlock<int64_t>);
}

}  // namespace graphweld
