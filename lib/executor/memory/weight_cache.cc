#include "executor/memory/weight_cache.h"

#include <algorithm>

#include "support/text.h"

namespace graphweld {

WeightCache::WeightCache(const Model& model, WeightCache* parent) : parent_(parent) {
  for (const Value* constant : model.Constants()) constants_.insert(constant->constant.bytes().data());
  for (const Value* input : model.graph().inputs) constants_.insert(input->default_value.bytes().data());
}

bool WeightCache::Has(const Tensor& constant) const {
  return !constant || constants_.contains(constant.bytes().data()) || (parent_ && parent_->Has(constant));
}

WeightCache* WeightCache::OwnerOf(std::span<const Tensor> sources) {
  if (!std::ranges::all_of(sources, [&](const Tensor& source) { return Has(source); })) return nullptr;
  WeightCache* older = parent_ ? parent_->OwnerOf(sources) : nullptr;
  return older ? older : this;
}

std::byte* WeightCache::FindOrPack(std::span<const Tensor> sources, const std::string& layout, int64_t bytes,
                                   const std::function<void(std::byte*)>& pack) {
  // Tensors of different types or sizes may begin at the same byte of an external data file.
  std::string key = layout;
  for (const Tensor& source : sources) {
    key += source ? StrCat(" ", reinterpret_cast<intptr_t>(source.bytes().data()), NameOf(source.type()),
                           source.size())
                  : " none";
  }
  if (const auto found = packed_.find(key); found != packed_.end()) return found->second;
  std::byte* packed = pool_.Allocate(bytes);
  pack(packed);
  packed_.emplace(std::move(key), packed);
  return packed;
}

}  // namespace graphweld
