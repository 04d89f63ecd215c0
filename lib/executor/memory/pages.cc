#include "executor/memory/pages.h"

#include <sys/mman.h>

#include <algorithm>

#include "support/integers.h"
#include "support/tensor.h"

namespace graphweld {
namespace {

constexpr int64_t kHugePage = 2 << 20;

}  // namespace

std::shared_ptr<std::byte> AllocatePages(int64_t bytes) {
  if (bytes > kMaxAllocationBytes) {
    Fail(ErrorKind::kLimit, "running the model needs ", bytes >> 20, " MiB in one piece; the limit is ",
         kMaxAllocationBytes >> 20);
  }
  const bool huge = bytes >= kHugePage / 4;
  const int64_t size = huge ? RoundUp(bytes, kHugePage) + kHugePage : bytes + kCacheLine;
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) Fail(ErrorKind::kLimit, "out of memory: ", bytes >> 20, " MiB were needed");
  auto* start = static_cast<std::byte*>(mapping);
  if (huge) {
    madvise(mapping, size, MADV_HUGEPAGE);
    start += -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  }
  return {start, [mapping, size](std::byte*) { munmap(mapping, size); }};
}

std::shared_ptr<std::byte> SharedArena::Reserve(int64_t bytes) {
  if (!block_ || bytes > bytes_) {
    // Doubling keeps all outgrown blocks together smaller than the newest.
    const int64_t grown = std::max(bytes, std::min(2 * bytes_, kMaxAllocationBytes));
    block_ = AllocatePages(grown);
    bytes_ = grown;
  }
  return block_;
}

std::byte* WeightPool::Allocate(int64_t bytes) {
  bytes = RoundUp(bytes, kCacheLine);
  if (bytes > left_) {
    // Chunks grow with the model. What stays unused at the end of one is never touched, and costs nothing.
    const int64_t chunk = allocated_ < kHugePage / 8 ? kHugePage / 8 : 16 * kHugePage;
    left_ = std::max(bytes, chunk);
    next_ = chunks_.emplace_back(AllocatePages(left_)).get();
  }
  std::byte* piece = next_;
  next_ += bytes;
  left_ -= bytes;
  allocated_ += bytes;
  return piece;
}

}  // namespace graphweld
