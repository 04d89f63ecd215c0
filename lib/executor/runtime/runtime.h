// What the plans of one session run on. Only one of them runs at a time.
#pragma once

#include <deque>
#include <utility>

#include "executor/memory/pages.h"
#include "executor/plan.h"
#include "executor/runtime/growing_cache.h"
#include "executor/runtime/thread_pool.h"
#include "support/error.h"

namespace graphweld {

struct Runtime {
  // Throws kUnsupported when the CPU does not run the target.
  explicit Runtime(PlanOptions given) : options(Checked(std::move(given))), pool(options.threads) {}

  // A stage reads the results of the stages before it where they lie, so each depth has an arena of its own.
  SharedArena& ArenaOfStage(int depth) {
    if (depth >= std::ssize(arenas_)) arenas_.resize(depth + 1);
    return arenas_[depth];
  }

  PlanOptions options;
  ThreadPool pool;
  std::deque<GrowingCache> caches;

 private:
  static PlanOptions Checked(PlanOptions options) {
    Ensure(options.threads >= 1, "a plan needs a thread");
    if (!kernels::IsSupported(options.target)) {
      Fail(ErrorKind::kUnsupported, "the target ", kernels::TargetName(options.target), " does not run here");
    }
    return options;
  }

  std::deque<SharedArena> arenas_;
};

}  // namespace graphweld
