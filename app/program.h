// The command line, for the program's `main` and for the Python package.
#pragma once

#include <string>
#include <vector>

namespace graphweld {

// Runs the command that `words` spell, prints its error if it fails, and returns the exit status.
int RunCommandLine(std::vector<std::string> words);

// The same as the whole life of a process: it sets up signals and the allocator, and then ends it.
[[noreturn]] void RunProgram(int argc, char** argv);

}  // namespace graphweld
