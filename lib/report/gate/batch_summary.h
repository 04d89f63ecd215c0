// A batch's summary, as schemas/summary.schema.json defines it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace graphweld {

inline constexpr int kSummaryVersion = 1;

struct BatchEntry {
  std::string model;   // Below the batch's root, and so below its output folder.
  std::string status;  // "done", "failed", "crashed" or "timed out".
  bool cached = false;
  std::optional<int> exit_status;  // What the main job would have given.
  std::string error;
  double seconds = 0;
  std::string report_file;
  std::string report;  // In JSON: the part of the report that gates need. Empty when there is none.

  bool done() const { return status == "done"; }
};

struct BatchSummary {
  int shard_count = 1;
  std::set<int> shards = {1};  // Those that it covers.
  std::vector<BatchEntry> entries;

  bool complete() const { return std::ssize(shards) == shard_count; }
  int failures() const;
};

std::string GatedPart(const std::string& report_json);
// The report of an equal model, for other files.
std::string WithPaths(const std::string& report_json, const std::string& input, const std::string& output);

std::string SummaryJson(const BatchSummary& summary);
// Throws kInput.
BatchSummary ParseSummary(const std::string& text);

// The summaries of one batch's shards as one. Throws kInput, naming the file, when they overlap or are not of
// one batch.
BatchSummary MergeSummaries(const std::vector<std::string>& paths);

std::string BatchText(const BatchSummary& summary);

}  // namespace graphweld
