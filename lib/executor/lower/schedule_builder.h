// Lowers the nodes of one stage into a schedule.
#pragma once

#include <memory>

#include "executor/memory/weight_cache.h"
#include "executor/prepare/partition.h"
#include "executor/runtime/runtime.h"
#include "executor/runtime/schedule.h"

namespace graphweld {

// The memory that a stage shares with others.
struct StageMemory {
  SharedArena& arena;
  WeightCache* weights = nullptr;  // Null when no other stage will read the same constants.
  // The inputs that lie in these are not read from their tensors.
  std::deque<GrowingCache>* caches = nullptr;
};

// Steps' origins are ids below `source_nodes`. The schedule refers to `model`. Throws kUnsupported for a node
// that neither a family nor the reference can compute.
// Constants that no step and no later stage reads from the model any more are taken out of it.
std::unique_ptr<StepSchedule> BuildSchedule(Model& model, const Partition& partition, const Runtime& runtime,
                                            int source_nodes, const StageMemory& memory);

}  // namespace graphweld
