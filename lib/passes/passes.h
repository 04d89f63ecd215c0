// The passes written in C++. Each is defined in the file of its name, and listed in passes/table.cc.
#pragma once

#include "passes/pass.h"

namespace graphweld {

// Clean-up.

// Rules.

// Layout.

}  // namespace graphweld
