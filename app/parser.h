// From the words of a command line to the action that they ask for.
#pragma once

#include <string>
#include <vector>

#include "command.h"

namespace graphweld {

// `words` are those after the program's name. For --help and --version, the action prints. Throws kUsage.
Action ParseCommandLine(std::vector<std::string> words);

// "-o,--output" as {"-o", "--output"}; none for a positional argument.
std::vector<std::string> SpellingsOf(const Flag& flag);

}  // namespace graphweld
