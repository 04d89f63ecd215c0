// The main job on many models, each in its own process.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "jobs/batch/processes.h"
#include "jobs/optimize.h"
#include "report/gate/batch_summary.h"

namespace graphweld {

struct BatchSettings {
  std::vector<std::string> sources;  // See FindModels.
  std::string output_folder;
  OptimizeSettings job;      // Without its paths.
  std::string job_flags;     // The words that `job` was made from, for the cache's keys.
  std::string shared_flags;  // Those that shards must agree on: not paths, nor how to use the machine.
  ProcessLimits limits;
  std::string cache_folder;  // Empty: inside the output folder.
  bool no_cache = false;
  int shard = 1, shard_count = 1;
  ProgressListener on_progress;
  std::function<void(std::string_view)> on_note = [](std::string_view) {};  // A failure, or a skipped file.
};

// Writes the results and summary.json, and returns the summary of this shard. A model's failure is an entry;
// only what stops the whole batch is thrown.
BatchSummary RunBatch(const BatchSettings& settings);

}  // namespace graphweld
