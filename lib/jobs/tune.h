// `tune`: finds the fastest way to run a model on this machine, by timing variants of its plan.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/execution.h"
#include "report/report.h"
#include "support/file_transaction.h"

namespace graphweld {

struct TuneSettings {
  std::string model;
  // A level, target or number of threads that is given is the only one tried. The tuning file is written;
  // by default it is MODEL_STEM.tuning.json. Its entries for other models and machines stay.
  ExecutionSettings execution;
  InputSettings inputs;
  std::optional<double> rtol, atol;
  int runs = 0;
  ProgressListener on_progress;
};

struct TuneResult {
  Report report;  // The first variant is the default one; its measured speed-up is the winner's over that.
  std::vector<std::optional<Measurement>> speedups;  // Of each variant over the default one.
  std::string winner;  // Empty, with nothing written, when the default variant fails its check.
  std::string tuning_file;
};

TuneResult Tune(const TuneSettings& settings, FileTransaction& files);

}  // namespace graphweld
