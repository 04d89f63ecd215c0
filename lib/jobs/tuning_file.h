// The file in which `tune` leaves its winners, as schemas/tuning.schema.json defines it.
#pragma once

#include <string>
#include <vector>

#include "executor/plan.h"
#include "verify/inputs.h"

namespace graphweld {

// The best options for one model at one set of shapes on one kind of machine.
struct TuningEntry {
  std::string hardware;
  std::string program;  // The version of graphweld.
  std::string model;    // A digest of its operators and their types.
  std::string shapes;
  PlanOptions options;
};

// For this machine and this program, with default options.
TuningEntry NewTuningEntry(const Model& model, const Inputs& inputs);
bool SameWork(const TuningEntry& a, const TuningEntry& b);  // In hardware, model and shapes.

std::vector<TuningEntry> LoadTuning(const std::string& path);  // Throws kInput.
// The same for a file that is to be replaced, and so is no input. Empty if there is none yet.
std::vector<TuningEntry> TuningToExtend(const std::string& path);
std::string TuningJson(const std::vector<TuningEntry>& entries);

}  // namespace graphweld
