// The gate: whether new results are worse than those of a baseline.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "report/gate/thresholds.h"

namespace graphweld {

enum class Outcome { kSame, kImproved, kTolerated, kRegressed, kNotCompared };
std::string_view NameOf(Outcome outcome);

struct Finding {
  std::string metric;
  Outcome outcome;
  std::string base_text, new_text;
  std::string remark;  // The change, or why there is no comparison.
  std::optional<double> base_value, new_value;
};

struct ModelComparison {
  std::string model;
  std::vector<Finding> findings;
};

struct Comparison {
  std::vector<ModelComparison> models;

  int Count(Outcome outcome) const;
};

// Throws kInput unless both are reports or both are summaries.
Comparison CompareResults(const Results& base, const Results& fresh, const Thresholds& thresholds);

// For one model every finding is listed; for several, those that are not the same.
std::string ComparisonText(const Comparison& comparison);
std::string ComparisonMarkdown(const Comparison& comparison);
std::string ComparisonJson(const Comparison& comparison);
std::string ComparisonJunit(const Comparison& comparison);

}  // namespace graphweld
