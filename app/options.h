// The groups of flags that several commands share. Each starts a heading in the help.
#pragma once

#include "command.h"
#include "jobs/settings.h"

namespace graphweld {

void AddPipelineFlags(Flags& flags, PipelineSettings& settings);    // -O, --passes, --rules, --opset, ...
void AddInterfaceFlags(Flags& flags, InterfaceSettings& settings);  // --input-shape, --dim, --inputs, ...
void AddInputFlags(Flags& flags, InputSettings& settings);          // --test-shape, --input-data, --seed
void AddMachineFlags(Flags& flags, MachineSettings& settings);      // --threads, --target
void AddCheckFlags(Flags& flags, CheckSettings& settings);          // --rtol, --atol, --memory-budget
void AddOutputFlags(Flags& flags, OutputSettings& settings);        // --report, --quiet

// Single flags, under the current heading.
void AddLevelFlag(Flags& flags, std::optional<int>& level);
void AddRulesFlag(Flags& flags, std::vector<std::string>& files);
void AddRenameFlag(Flags& flags, NewNames& names);
void AddRunsFlag(Flags& flags, int& runs);  // Stays as it is when the flag is not given.

}  // namespace graphweld
