// The memory of a plan, straight from the system. Large pieces ask for huge pages: a pass over the weights
// then misses the TLB once in 2 MiB rather than once in 4 KiB.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/tensor.h"

namespace graphweld {

// Float weights to be read once. Those that lie unaligned in their file are copied, but unlike Tensor::values
// the copy goes away with the result.
Tensor AlignedForPacking(const Tensor& weights);

inline constexpr int64_t kCacheLine = 64;

// Zeroed and page-aligned. Throws kLimit past kMaxAllocationBytes, or when the system refuses.
std::shared_ptr<std::byte> AllocatePages(int64_t bytes);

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
