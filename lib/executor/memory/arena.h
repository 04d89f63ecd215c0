// Packs buffers into one arena: those that are never live together may share memory.
#pragma once

#include <cstdint>
#include <vector>

#include "executor/memory/view.h"

namespace graphweld {

struct ArenaSize {
  int64_t bytes = 0;
  int64_t live_bytes = 0;  // The most that is live during one step, which bounds `bytes` from below.
};

// Sets each buffer's arena_offset, a multiple of the cache line.
ArenaSize PlanArena(std::vector<Buffer*> buffers);

}  // namespace graphweld
