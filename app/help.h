// What the program says about itself.
#pragma once

#include <string>

#include "command.h"

namespace graphweld {

std::string ProgramHelp();
std::string CommandHelp(const Command& command, const Flags& flags);
std::string VersionText();

}  // namespace graphweld
