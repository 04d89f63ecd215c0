#include "executor/lower/product/weights.h"

#include <algorithm>
#include <utility>

#include "executor/prepare/stored_weights.h"
#include "support/text.h"

namespace graphweld {
namespace {

// Unlike the copy that Tensor::values makes of data that lies unaligned in its file, this one goes away after
// packing.
Tensor Aligned(const Tensor& stored) {
  if (reinterpret_cast<uintptr_t>(stored.bytes().data()) % std::max(SizeOf(stored.type()), 1) == 0)
    return stored;
  Tensor copy(stored.type(), stored.dims());
  std::ranges::copy(stored.bytes(), copy.mutable_bytes().begin());
  stored.ReleasePages();
  return copy;
}

Tensor CopyOfStrip(const Tensor& matrix, int axis, int64_t first, int64_t count) {
  Dims dims = matrix.dims();
  dims[axis] = count;
  Tensor strip(matrix.type(), dims);
  const int64_t width = SizeOf(matrix.type()), row_bytes = matrix.dims()[1] * width;
  const int64_t runs = axis == 0 ? 1 : dims[0], run_bytes = strip.byte_size() / runs;
  const int64_t offset = first * (axis == 0 ? row_bytes : width);
  for (int64_t run = 0; run < runs; ++run) {
    std::ranges::copy(matrix.bytes().subspan(offset + run * row_bytes, run_bytes),
                      strip.mutable_bytes().begin() + run * run_bytes);
    // The system maps the neighbouring pages too.
    if (axis == 1) matrix.ReleasePages(matrix.bytes().subspan(run * row_bytes, row_bytes));
  }
  return strip;
}

}  // namespace

Weights Weights::Of(const Value& value) {
  const Value* stored = StoredFormOf(value);
  return {(stored ? *stored : value).constant};
}

Weights Weights::Rearranged(const std::string& name, std::function<Tensor(const Tensor&)> step) const {
  Weights result = *this;
  result.arrangement += StrCat(name, " ");
  result.arrange = [before = arrange, step = std::move(step)](const Tensor& stored) {
    return step(before ? before(stored) : stored);
  };
  return result;
}

Weights Weights::Strip(int axis, int64_t first, int64_t count) const {
  Weights strip = Rearranged(StrCat("strip ", axis, ":", first, "+", count),
                             [=](const Tensor& matrix) { return CopyOfStrip(matrix, axis, first, count); });
  strip.arranges_unaligned = !arrange;
  return strip;
}

Tensor Weights::Arranged() const {
  const Tensor stored = arranges_unaligned ? data : Aligned(data);
  return arrange ? arrange(stored) : stored;
}

const std::byte* Weights::Pack(Lowering& lowering, const std::string& layout, int64_t bytes,
                               const std::function<void(const Tensor&, std::byte*)>& pack) const {
  const Tensor sources[] = {data, scales, zero_points};
  return lowering.PackWeights(sources, StrCat(ListText(data.dims()), arrangement, layout), bytes,
                              [&](std::byte* packed) {
                                pack(Arranged(), packed);
                                for (const Tensor& source : sources) {
                                  if (source) source.ReleasePages();
                                }
                              });
}

}  // namespace graphweld
