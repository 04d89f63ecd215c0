// What a gate reads from a report or a batch summary.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "report/report.h"

namespace graphweld {

// Less is better for each.
enum class Metric {
  kOperations,
  kFlops,
  kActivationBytes,
  kPlannedBytes,
  kFileBytes,
  kRollbacks,
  kLatency,
  kOutputError,
  kCosineDistance,
  kTopDisagreement
};
inline constexpr int kMetricCount = 10;

struct ModelResult {
  std::string error;  // Why the batch has no result for it; empty when it has.
  std::array<std::optional<Measurement>, kMetricCount> figures;
  std::string verification;
  // What figures depend on, as text that is only compared.
  std::string shapes, machine_settings, hardware, samples;

  std::optional<Measurement>& operator[](Metric metric) { return figures[static_cast<int>(metric)]; }
};

struct Results {
  bool is_batch = false;
  int64_t shard_count = 1, shards_covered = 1;
  std::map<std::string, ModelResult> models;  // A report has one.
};

// Throws kInput, naming the file.
Results ReadResults(const std::string& path);

}  // namespace graphweld
