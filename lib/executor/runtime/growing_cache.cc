#include "executor/runtime/growing_cache.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "executor/runtime/schedule.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Copies the first `length` positions along `axis`, the only one on which the tensors differ.
void CopyPrefix(const Tensor& from, Tensor& to, int axis, int64_t length) {
  const std::span dims(from.dims());
  const int64_t runs = CheckedProduct(dims.first(axis));
  const int64_t position_bytes = CheckedProduct(dims.subspan(axis + 1)) * SizeOf(from.type());
  for (int64_t run = 0; run < runs && length * position_bytes > 0; ++run) {
    std::copy_n(from.bytes().data() + run * dims[axis] * position_bytes, length * position_bytes,
                to.mutable_bytes().data() + run * to.dims()[axis] * position_bytes);
  }
}

}  // namespace

int64_t GrowingCache::CapacityFor(int64_t length) {
  constexpr uint64_t kLeastCapacity = 64;
  return static_cast<int64_t>(std::bit_ceil(std::max<uint64_t>(length, kLeastCapacity)));
}

View GrowingCache::ViewOf(ElementType type, const Dims& dims, int64_t capacity) {
  Dims room = dims;
  room[link_.axis] = capacity;
  return {&buffer_, type, dims, StridesFor(room, RowMajor(static_cast<int>(dims.size())))};
}

void GrowingCache::Allocate(ElementType type, int64_t capacity) {
  Dims room = dims_;
  room[link_.axis] = capacity;
  storage_ = Tensor(type, room);
  buffer_.base = storage_.mutable_bytes().data();
}

void GrowingCache::Assign(const Tensor& contents) {
  Require(contents.rank() > link_.axis && IsPlain(contents.type()), "a cache cannot be ",
          NameOf(contents.type()), ListText(contents.dims()));
  storage_ = {};  // If there is no memory for the contents, the cache is left unstarted.
  dims_ = contents.dims();
  Allocate(contents.type(), CapacityFor(dims_[link_.axis]));
  CopyPrefix(contents, storage_, link_.axis, dims_[link_.axis]);
}

void GrowingCache::Swap(GrowingCache& other) {
  std::swap(dims_, other.dims_);
  std::swap(storage_, other.storage_);
  std::swap(buffer_.base, other.buffer_.base);
}

void GrowingCache::SetCapacity(int64_t capacity) {
  if (storage_.dims()[link_.axis] == capacity) return;
  const Tensor before = storage_;
  Allocate(before.type(), capacity);
  CopyPrefix(before, storage_, link_.axis, dims_[link_.axis]);
}

Tensor GrowingCache::Contents() const {
  Tensor contents(storage_.type(), dims_);
  CopyPrefix(storage_, contents, link_.axis, dims_[link_.axis]);
  return contents;
}

Tensor GrowingCache::Placeholder() { return Borrowed({&buffer_, storage_.type(), dims_}); }

}  // namespace graphweld
