// com.microsoft's operators on blocked weights, for ops/schema/table.cc.
#pragma once

#include "ops/schema/families.h"

namespace graphweld {

OperatorFamily BlockedOperators();

}  // namespace graphweld
