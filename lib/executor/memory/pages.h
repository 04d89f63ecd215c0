// The memory of a plan, straight from the system. Large pieces ask for huge pages: a pass over the weights
// then misses the TLB once in 2 MiB rather than once in 4 KiB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace graphweld {

inline constexpr int64_t kCacheLine = 64;

// Zeroed and page-aligned. Throws kLimit past kMaxAllocationBytes, or when the system refuses.
std::shared_ptr<std::byte> AllocatePages(int64_t bytes);

// The arena of plans that never run at the same time, so that a new plan finds its pages mapped and cached.
class SharedArena {
 public:
  // At least `bytes`, with any contents. A block that is outgrown lives on for the plans that hold it.
  std::shared_ptr<std::byte> Reserve(int64_t bytes);

 private:
  std::shared_ptr<std::byte> block_;
  int64_t bytes_ = 0;
};

// Hands out zeroed pieces, aligned to cache lines, one after another as the steps will read them.
class WeightPool {
 public:
  std::byte* Allocate(int64_t bytes);
  int64_t allocated() const { return allocated_; }

 private:
  std::vector<std::shared_ptr<std::byte>> chunks_;
  std::byte* next_ = nullptr;
  int64_t left_ = 0;
  int64_t allocated_ = 0;
};

}  // namespace graphweld
