#include "commands.h"

#include <vector>

namespace graphweld {

std::span<const Command> AllCommands() {
  // clang-format off
  static const std::vector<Command> commands = {
      OptimizeCommand(),
      ConvertCommand(),
      RunCommand(),
      BenchCommand(),
      TuneCommand(),
      AnalyzeCommand(),
      PassesCommand(),
      TargetsCommand(),
  };
  // clang-format on
  return commands;
}

}  // namespace graphweld
