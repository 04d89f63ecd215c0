// From the words of a command line to the action that they ask for.
#pragma once

#include <string>
#include <vector>

#include "command.h"

namespace graphweld {

// `words` are those after the program's name. For --help and --version, the action prints. Throws kUsage.
Action ParseCommandLine(std::vector<std::string> words);

// Gives each flag its values. Throws kUsage, with `advice` after the cause if the words do not fit the flags.
void ParseFlags(const Flags& flags, std::vector<std::string> words, const std::string& advice);

// "-o,--output" as {"-o", "--output"}; none for a positional argument.
std::vector<std::string> SpellingsOf(const Flag& flag);

}  // namespace graphweld
