// Huge pages for large blocks of memory, where a fault for every 4 KiB costs more than filling the block.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace graphweld {

// Does nothing for a block under 1 MiB.
inline void AdviseHugePages(void* block, size_t bytes) {
  if (bytes < (size_t{1} << 20)) return;
  const size_t lead = reinterpret_cast<uintptr_t>(block) % getpagesize();
  madvise(static_cast<std::byte*>(block) - lead, bytes + lead, MADV_HUGEPAGE);
}

}  // namespace graphweld
