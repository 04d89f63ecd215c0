#include "commands.h"

#include <vector>

namespace graphweld {

std::span<const Command> AllCommands() {
  // clang-format off
  static const std::vector<Command> commands = {
      OptimizeCommand(),
      ConvertCommand(),
      PassesCommand(),
  };
  // clang-format on
  return commands;
}

}  // namespace graphweld
