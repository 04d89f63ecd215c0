// What lowering a model's precision did, and what it cost. A figure that was not measured stays empty.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "precision/options.h"

namespace graphweld {

// Errors are relative and in the L2 norm, against the float model.
struct LayerReport {
  std::string name, op;
  int64_t weights = 0;
  Precision precision = Precision::kFloat32;
  std::string reason;  // Why that is not the precision that was asked for.
  // Of the layer's own result as it is written, on the float model's operands; and the most that its rounding
  // can explain.
  std::optional<double> error, bound;
  // In the model's outputs, when only this layer is lowered as far as was asked.
  std::optional<double> cost;
};

struct OutputError {
  std::string name;
  std::optional<double> relative_error;        // Over all samples together.
  std::optional<double> worst_relative_error;  // Of one sample.
  std::optional<double> cosine;                // The mean over the samples.
  std::optional<double> top_agreement;  // For class scores: the share of rows with the same best class.
};

struct SkippedSample {
  std::string name, cause;
};

struct PrecisionReport {
  PrecisionOptions options;  // Without the samples.
  bool generated_samples = false;
  // Errors are measured on the samples that are held out; where there are none, on the fitted one.
  int64_t fitted_samples = 0, held_out_samples = 0;
  std::vector<SkippedSample> skipped_samples;
  std::vector<LayerReport> layers;
  std::vector<OutputError> outputs;
};

}  // namespace graphweld
