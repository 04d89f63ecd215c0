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

Tensor Weights::Arranged() const { return arrange ? arrange(Aligned(data)) : Aligned(data); }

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
