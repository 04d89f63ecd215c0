// The main job's part in --precision: the settings, what they ask of the float rewrites, and the report.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "jobs/settings.h"
#include "precision/options.h"
#include "report/report.h"

namespace graphweld {

struct PrecisionSettings {
  std::optional<Precision> precision;  // Without it, the model keeps its own.
  std::string calibration_folder;
  std::shared_ptr<const SampleSource> samples;  // In place of the folder.
  std::optional<double> max_error;
  std::vector<std::string> kept;
  bool full_range = false;
  std::optional<int> block_size;
};

// The settings, with what they leave open taken from the pipeline file if there is one. Throws kUsage for
// settings that do not go together, and kInput.
PrecisionSettings CompletePrecision(PrecisionSettings settings, const std::string& pipeline_file);

// Finds what is wrong with the settings for this model before any long work, and makes the pipeline leave
// what the precision needs. Returns nothing if no precision is asked for. Throws kUsage or kInput.
std::optional<PrecisionOptions> PreparePrecision(const PrecisionSettings& settings, const Model& original,
                                                 Pipeline& pipeline, std::vector<std::string>& notes);

// Lowers the model and fills in the report. Returns why the model must not be written; empty if it may.
std::string ApplyPrecision(const PrecisionOptions& precision, const VerifyOptions& options,
                           Progress& progress, Model& model, Report& report);

}  // namespace graphweld
