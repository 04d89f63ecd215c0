// What `bench` prints.
#pragma once

#include <string>

#include "report/report.h"

namespace graphweld {

// The times of a bench report and, for a single model, its kernels and its `step_count` slowest steps.
std::string ProfileText(const Report& report, int step_count);

}  // namespace graphweld
