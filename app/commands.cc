#include "commands.h"

#include <vector>

namespace graphweld {

std::span<const Command> AllCommands() {
  // clang-format off
  static const std::vector<Command> commands = {
      OptimizeCommand(),
      VerifyCommand(),
      CompareCommand(),
      BatchCommand(),
      MergeCommand(),
      InspectCommand(),
      ConvertCommand(),
      RunCommand(),
      BenchCommand(),
      TuneCommand(),
      AnalyzeCommand(),
      PassesCommand(),
      TargetsCommand(),
      CompletionCommand(),
  };
  // clang-format on
  return commands;
}

}  // namespace graphweld
