// The main job's timing: the original and the optimized graph with a kernel per node, and the latter fused.
#pragma once

#include "report/progress.h"
#include "report/report.h"
#include "verify/verifier.h"

namespace graphweld {

// Fills the report's variants, speed-ups and kernels; where the models cannot be run, a note says why.
// `options` gives the inputs, the machine and the memory budget. With 0 `runs`, as many as fit a short time.
void MeasureVariants(const Model& original, const Model& optimized, const VerifyOptions& options, int runs,
                     Progress& progress, Report& report);

}  // namespace graphweld
