// The command line, for the program's `main` and for the Python package.
#pragma once

#include "command.h"

namespace graphweld {

// Runs the action, prints its error if it fails, and returns the exit status.
int StatusOf(const Action& action);

// The whole life of a process: sets up signals and the allocator, runs the command line, and exits.
[[noreturn]] void RunProgram(int argc, char** argv);

}  // namespace graphweld
