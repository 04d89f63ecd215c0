// The summaries in a batch's output folder. Shards may share the folder: each has a summary of its own, and
// summary.json covers those that are current. One that is not is removed, so that no gate can read it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "jobs/batch/discovery.h"
#include "report/gate/batch_summary.h"

namespace graphweld {

class SummaryFiles {
 public:
  // `models` are those of all shards. `options` is as in BatchSummary.
  SummaryFiles(std::filesystem::path folder, const std::vector<BatchModel>& models, int shard_count,
               std::string options, std::function<void(std::string_view)> on_note);

  static bool IsSummaryName(const std::string& name);

  // Before the work, since a batch may be killed.
  void RemoveStale() const { Refresh(nullptr); }
  void Write(const BatchSummary& summary) const { Refresh(&summary); }

 private:
  void Refresh(const BatchSummary* own) const;
  std::string PathOfShard(int shard) const;
  bool IsCurrent(const BatchSummary& summary, int shard) const;

  const std::filesystem::path folder_;
  const std::vector<BatchModel>& models_;
  const int shard_count_;
  const std::string options_;
  const std::function<void(std::string_view)> on_note_;
};

}  // namespace graphweld
