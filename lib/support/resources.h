// What the machine, a container and the process's own limits allow it to use.
#pragma once

#include <cstdint>

namespace graphweld {

int UsableCores();
int64_t UsableMemoryBytes();

}  // namespace graphweld
