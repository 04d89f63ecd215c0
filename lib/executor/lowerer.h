// Lowers the nodes of one stage into a schedule.
#pragma once

#include <memory>

#include "executor/partition.h"
#include "executor/schedule.h"

namespace graphweld {

// Steps' origins are ids below `source_nodes`. The schedule refers to `model`. Throws kUnsupported for a node
// that neither a family nor the reference can compute.
// Constants that no step and no later stage reads from the model any more are taken out of it.
std::unique_ptr<StepSchedule> Lower(Model& model, const Partition& partition, const PlanOptions& options,
                                    int source_nodes);

}  // namespace graphweld
