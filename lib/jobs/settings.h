// What commands share: the settings that their flags fill, and turning those into the lower layers' terms.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "kernels/target.h"
#include "passes/pipeline/pipeline.h"
#include "report/progress.h"
#include "verify/verifier.h"

namespace graphweld {

inline constexpr int kDefaultLevel = 2;

struct PipelineSettings {
  std::optional<int> level;
  std::vector<std::string> passes, skip;
  std::string preset, config_file;
  std::vector<std::string> rule_files;
  int opset = 0;
  bool standard_operators = false;
  std::optional<int64_t> fold_limit_bytes;
};

// Changes to what the model takes and gives. An empty input name means the only input.
struct InterfaceSettings {
  RequestedShapes input_shapes;
  std::vector<std::pair<std::string, int64_t>> dimensions;
  std::vector<std::string> inputs, outputs, unused_outputs;
  bool freeze_defaults = false;
  NewNames new_names;  // Given as the model is written, so all other settings use the old names.
};

// Inputs for verifying and timing only.
struct InputSettings {
  NamedShapes shapes;
  std::string data_folder;
  std::map<std::string, std::string> data_files;  // By input: .npy, .pb, or the bare elements.
  uint64_t seed = 0;
};

struct MachineSettings {
  int threads = 0;  // 0: one for each core that the process may use.
  std::optional<kernels::Target> target;

  int Threads() const;
  kernels::Target Target() const { return target ? *target : kernels::BestTarget(); }
};

// How closely two models must agree, and what comparing them may use.
struct CheckSettings {
  std::optional<double> rtol, atol;
  std::optional<int64_t> memory_budget;
};

struct OutputSettings {
  std::string report_file;  // "-" is stdout.
  bool quiet = false;

  // Whether tables go to stdout: not when the report does, or under --quiet.
  bool prints() const;
};

// Reads the rule and pipeline files. Throws kInput or kUsage.
Pipeline MakePipeline(const PipelineSettings& settings);

// As LoadModel, and then freezes its defaults, cuts it and sets its shapes. If a fixed size was changed,
// `unresized` gets the same model at the old sizes. Throws kInput or kUsage.
Model LoadWithInterface(const std::string& path, const InterfaceSettings& settings,
                        int64_t* stored_bytes = nullptr, std::optional<Model>* unresized = nullptr);

// The interface as both the flags and the pipeline file ask for it.
InterfaceSettings InterfaceFor(InterfaceSettings settings, const Pipeline& pipeline);
// Adds a note if weights cannot be optimized because callers may override them.
void NoteDefaults(const Model& model, std::vector<std::string>& notes);

// Checks the names, and reads the user's data. Inputs that the folder has no file for are left empty, to be
// generated. Throws kInput or kUsage.
InputRequest MakeInputRequest(const Model& model, const InputSettings& settings);

// Renames the input dimensions that share a name though the user's shapes or data give them different sizes.
void DropContradictedNames(Model& model, const InputRequest& request);

// For comparing another model with `model`.
VerifyOptions MakeVerifyOptions(const Model& model, const InputSettings& inputs,
                                const MachineSettings& machine, const CheckSettings& check);

}  // namespace graphweld
