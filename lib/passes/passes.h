// The passes written in C++. Each is defined in the file of its name, and listed in passes/table.cc.
#pragma once

#include "passes/pass.h"

namespace graphweld {

// Clean-up.

// Rules, in rule_passes.cc.
void RunBuiltInRules(const PassContext& context);  // Those of the pass that the context names.
void RunUserRules(const PassContext& context);

// Layout.

}  // namespace graphweld
