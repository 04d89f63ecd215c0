// The commands, each defined in NAME_command.cc.
#pragma once

#include "command.h"

namespace graphweld {

Command OptimizeCommand();

Command VerifyCommand();
Command CompareCommand();
Command BatchCommand();
Command MergeCommand();
Command InspectCommand();
Command CompletionCommand();
Command ConvertCommand();
Command RunCommand();
Command BenchCommand();
Command TuneCommand();

Command AnalyzeCommand();
Command PassesCommand();
Command TargetsCommand();

}  // namespace graphweld
