// What the plans of one session run on. Only one of them runs at a time.
#pragma once

#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "executor/memory/pages.h"
#include "executor/plan.h"
#include "executor/runtime/growing_cache.h"
#include "executor/runtime/thread_pool.h"
#include "support/error.h"

namespace graphweld {

// What a session's model is.
enum class SessionRole {
  kModel,     // The caller's.
  kSubgraph,  // The body of a Loop or Scan, or a branch.
  kRegion,    // Nodes whose shapes follow the length of a cache.
};

struct Runtime {
  // Throws kUnsupported when the CPU does not run the target.
  explicit Runtime(PlanOptions given)
      : options(Checked(std::move(given))), pool(std::make_shared<ThreadPool>(options.threads)) {}
  // For a session that runs within a step of another, on the same threads.
  Runtime(const Runtime& outer, SessionRole nested_role)
      : options(outer.options), pool(outer.pool), role(nested_role) {}

  // A stage reads the results of the stages before it where they lie, so each depth has an arena of its own.
  SharedArena& ArenaOfStage(int depth) {
    if (depth >= std::ssize(arenas_)) arenas_.resize(depth + 1);
    return arenas_[depth];
  }

  PlanOptions options;
  std::shared_ptr<ThreadPool> pool;
  SessionRole role = SessionRole::kModel;
  std::vector<double>* step_ms = nullptr;  // If set, Plan::Run times its steps, as Execute does.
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
