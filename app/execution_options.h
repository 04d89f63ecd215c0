// The flags that choose a plan, for `run` and `bench`.
#pragma once

#include "jobs/execution.h"
#include "options.h"
#include "report/terminal.h"

namespace graphweld {

inline void AddExecutionFlags(Flags& flags, ExecutionSettings& settings) {
  settings.on_note = PrintNote;
  AddMachineFlags(flags, settings.machine);
  AddLevelFlag(flags, settings.level);
  flags.Text("--tuning", "FILE", settings.tuning_file,
             "Take what is left open from a file that 'tune' wrote");
}

}  // namespace graphweld
