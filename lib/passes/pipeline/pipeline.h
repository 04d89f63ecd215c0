// Which passes run, in what order, and running them.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "passes/convert/edits.h"
#include "passes/pipeline/pass.h"

namespace graphweld {

// A pass, a single rule, or a group that repeats until nothing changes.
struct PipelineStep {
  std::string name;  // Empty for a group.
  std::vector<PipelineStep> group;
  int max_rounds = 32;
};

struct Pipeline {
  std::vector<PipelineStep> steps;
  PassOptions options;
  RewriteLimits limits;
  int opset = 0;                    // Not 0: first raise or lower the model to this opset.
  bool standard_operators = false;  // First replace one runtime's operators by standard ones.
  // These ask whoever loads and writes the model for an edit. RunPipeline keeps the interface.
  bool freezes_defaults = false;
  RequestedShapes input_shapes;
  NewNames new_names;
  bool no_external_data = false;
};

Pipeline DefaultPipeline(int level);  // 0 to 3.
// Throws kUsage, with the nearest name, unless this is a pass or a rule that the pipeline's level allows.
void RequireRunnable(const Pipeline& pipeline, const std::string& name);
// These throw kUsage on an unknown name, with the nearest one. Add the user's rules first.
void KeepOnly(Pipeline& pipeline, const std::vector<std::string>& passes_and_rules);
void Skip(Pipeline& pipeline, const std::vector<std::string>& passes_and_rules);
// Applies a pipeline file (schemas/pipeline.schema.json) to `pipeline`. Throws kInput or kUsage.
void Configure(Pipeline& pipeline, const std::string& json_text, const std::string& path);

struct PassStatistics {
  std::string name;
  int64_t rewrites = 0;
  int64_t nodes_removed = 0;  // Net.
  double time_ms = 0;
};

struct PipelineResult {
  std::vector<PassStatistics> passes;  // Each that ran, in order of its first run.
  std::vector<Rewrite> rewrites;       // Each is named after its rule, or else its pass.
  std::set<std::string> runaways;
  std::vector<std::string> assumptions;  // About the inputs, in words, for the report.
  std::vector<std::string> warnings;
  double time_ms = 0;
};

// Infers the model and rewrites it in place. The same model and pipeline give the same result.
PipelineResult RunPipeline(Model& model, const Pipeline& pipeline,
                           const std::function<void(const std::string& pass)>& on_pass = {});

}  // namespace graphweld
