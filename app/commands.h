// The commands, each defined in NAME_command.cc.
#pragma once

#include "command.h"

namespace graphweld {

Command OptimizeCommand();

Command ConvertCommand();
Command RunCommand();
Command BenchCommand();
Command TuneCommand();

Command AnalyzeCommand();
Command PassesCommand();
Command TargetsCommand();

}  // namespace graphweld
