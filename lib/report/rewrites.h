// What a pipeline did, in the report's terms.
#pragma once

#include "graph/graph.h"
#include "passes/pipeline/pipeline.h"
#include "report/report.h"

namespace graphweld {

// `model` is the one that the pipeline ran on.
void AddRewrites(const Model& model, const PipelineResult& result, Report& report);

}  // namespace graphweld
