// `run`: executes a model once, from a folder of inputs to a folder of outputs.
#pragma once

#include <string>
#include <vector>

#include "jobs/execution.h"
#include "support/file_transaction.h"

namespace graphweld {

struct RunSettings {
  std::string model;
  std::string input_folder;  // May be empty if every input has a default.
  std::string output_folder;
  ExecutionSettings execution;
};

struct WrittenOutput {
  std::string name, type, path;
};

std::vector<WrittenOutput> RunModel(const RunSettings& settings, FileTransaction& files);

}  // namespace graphweld
