// What `run`, `bench` and `tune` share: from their settings to a plan.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "executor/plan.h"
#include "jobs/settings.h"

namespace graphweld {

struct ExecutionSettings {
  std::optional<int> level;
  MachineSettings machine;
  std::string tuning_file;
  std::function<void(std::string_view)> on_note = [](std::string_view) {};
};

// Builds the plan and runs it once. What the settings leave open comes from the tuning file, if there is one;
// a note tells of entries that do not apply. Errors name `path`, the model's file.
struct FirstRun {
  FirstRun(const std::string& path, const Model& model, const Inputs& inputs,
           const ExecutionSettings& settings);

  std::optional<Plan> plan;
  std::vector<Datum> outputs;
};

// "O2-AVX2-4t"
std::string VariantName(const PlanOptions& options);

}  // namespace graphweld
