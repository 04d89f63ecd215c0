// One model, run at any input shapes.
//
// A session owns the threads, the arena and the packed weights, and its plans share them. It runs the passes
// once, with the inputs' dimensions left open, so the plan for a new shape only binds sizes and emits steps.
// A decoder's steps share one plan, in which only the nodes that see the cache's length are planned again.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "executor/plan.h"

namespace graphweld {

// Past either limit, the plans that ran longest ago are dropped. The latest plan always stays.
struct SessionLimits {
  int plans = 256;  // Of a large model fewer, down to 32, since each plan holds a copy of the graph.
  int64_t plan_bytes = int64_t{256} << 20;  // Of what plans do not share, such as masks folded for one shape.
};

struct SessionStatistics {
  int64_t plans_built = 0;
  int64_t plans_kept = 0;
  int64_t shared_weight_bytes = 0;  // Packed once for all plans.
  int64_t plan_bytes = 0;           // See SessionLimits.
  int64_t arena_bytes = 0;          // The most that one of the kept plans needs.
};

// Where a cache lies. Later steps only append to it, or move on to other storage, so the first `length`
// positions of `storage` along `axis` never change.
struct CacheState {
  int input = 0, output = 0, axis = 0;
  int64_t length = 0;
  Tensor storage;  // None before the first Decode.
};

// One thread at a time may use a session. Results do not depend on which shapes ran before.
class Session {
 public:
  // The session does not refer to `model` afterwards. Throws kUnsupported when the CPU lacks the target.
  explicit Session(const Model& model, PlanOptions options = {}, SessionLimits limits = {});
  // For the many parts of one model: a session with the options, threads and arena of `host`. Such sessions
  // run one at a time, and do not Decode.
  Session(const Model& model, const Session& host, SessionLimits limits);

  // Does now what the first runs would otherwise pay for: runs the passes, packs the weights, and plans for
  // typical sizes of the declared inputs. If the model does not take those sizes, that is left to the runs.
  void PlanAhead();

  // Takes the inputs, and throws, like Plan's constructor. Returns copies of the outputs.
  std::vector<Datum> Run(std::span<const Datum> inputs) { return PlanFor(inputs).Run(inputs); }

  // The plan for inputs of these types and shapes. It is valid until the next call that runs or plans.
  Plan& PlanFor(std::span<const Datum> inputs) { return PlanFor(inputs, false); }

  // Like Run, but a decoder's key/value caches stay in the session and grow in place, so a step costs no copy
  // of them. A cache is an input to which the graph appends to give an output. Giving that input starts the
  // cache anew, and leaving it empty goes on from the last Decode. That output comes back empty.
  // A step that fails appends nothing.
  std::vector<Datum> Decode(std::span<const Datum> inputs);
  std::vector<int> CacheInputs() const;
  // A copy of what the cache of this input holds: the output that the last Decode left empty.
  Tensor CacheContents(int input) const;
  std::vector<CacheState> Caches() const;

  SessionStatistics statistics() const;
  const PlanOptions& options() const;

 private:
  friend class NestedSession;
  Session(std::shared_ptr<PlanBasis> basis, std::shared_ptr<Runtime> runtime);

  struct KeptPlan {
    Plan plan;
    bool on_caches;
    int64_t bytes = 0;  // Unshared, when it was last the latest.
  };

  Plan& PlanFor(std::span<const Datum> inputs, bool on_caches);
  std::shared_ptr<PlanBasis> BasisFor(std::span<const Datum> inputs);
  int64_t PlanBytes() const;

  SessionLimits limits_;
  std::shared_ptr<Runtime> runtime_;
  std::shared_ptr<PlanBasis> source_;
  std::map<std::vector<int>, std::shared_ptr<PlanBasis>> simplified_;  // By the inputs' types and ranks.
  std::list<KeptPlan> plans_;                                          // The most recently used first.
  int64_t plans_built_ = 0;
  int64_t plans_that_fit_ = 0;  // By the size of the latest plan's graph.
  int64_t counted_bytes_ = 0;   // The sum of the plans' `bytes`.
};

}  // namespace graphweld
