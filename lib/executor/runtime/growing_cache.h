// A key/value cache that stays in its session. Its growing axis has room to spare, so a run appends to it
// where it lies, and only outgrowing that room copies it.
#pragma once

#include <cstdint>

#include "executor/memory/view.h"
#include "executor/prepare/cache_links.h"

namespace graphweld {

class GrowingCache {
 public:
  explicit GrowingCache(const CacheLink& link) : link_(link) {}
  GrowingCache(const GrowingCache&) = delete;  // Plans point at its buffer.

  const CacheLink& link() const { return link_; }
  bool started() const { return static_cast<bool>(storage_); }

  // The room that a cache of this length gets. It doubles, so each element is copied about once in all.
  static int64_t CapacityFor(int64_t length);
  // Where contents of these dimensions lie once the cache has this capacity.
  View ViewOf(ElementType type, const Dims& dims, int64_t capacity);

  void Assign(const Tensor& contents);
  // Exchanges the contents. Each cache keeps its link and its buffer, so its plans then read the other's.
  void Swap(GrowingCache& other);
  void SetCapacity(int64_t capacity);                             // Keeps the contents.
  void SetLength(int64_t length) { dims_[link_.axis] = length; }  // After steps have appended.

  const Tensor& storage() const { return storage_; }
  int64_t length() const { return started() ? dims_[link_.axis] : 0; }
  Tensor Contents() const;  // A dense copy.
  // Has the type and shape of the contents, to choose a plan by. Its elements mean nothing.
  Tensor Placeholder();

 private:
  void Allocate(ElementType type, int64_t capacity);

  CacheLink link_;
  Dims dims_;       // Of the contents.
  Tensor storage_;  // Has the capacity in place of the length.
  Buffer buffer_;
};

}  // namespace graphweld
