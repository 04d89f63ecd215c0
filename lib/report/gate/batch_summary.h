// A batch's summary, as schemas/summary.schema.json defines it.
#pragma once

#include <cstdint>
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
  std::string source_hash,
      source_stamp;  // Of the contents of the model's files, and of their sizes and times.

  bool done() const { return status == "done"; }
};

struct SkippedFile {
  std::string path;  // Below the batch's root.
  std::string reason;
  bool doubtful = false;  // It may well be a model, or hold some.

  bool operator<(const SkippedFile& other) const { return path < other.path; }
};

struct BatchSummary {
  int shard_count = 1;
  std::set<int> shards = {1};  // Those that it covers.
  std::vector<BatchEntry> entries;
  std::set<SkippedFile> skipped;
  std::string options;  // A hash of what the shards of one batch have in common. Empty when it is not known.

  void Add(const BatchSummary& part);  // Its shards, entries and skipped files.
  bool complete() const { return std::ssize(shards) == shard_count; }
  int failures() const;
};

std::string GatedPart(const std::string& report_json);
// The report of an equal model, for other files.
std::string ForOtherFiles(const std::string& report_json, const std::string& input, const std::string& output,
                          int64_t output_bytes);

std::string SummaryJson(const BatchSummary& summary);
// Throws kInput.
BatchSummary ParseSummary(const std::string& text);

// The summaries of one batch's shards as one. Throws kInput, naming the file, when they overlap or are not of
// one batch.
BatchSummary MergeSummaries(const std::vector<std::string>& paths);

std::string SkippedText(const std::set<SkippedFile>& skipped);  // One line.
std::string BatchText(const BatchSummary& summary);

}  // namespace graphweld
