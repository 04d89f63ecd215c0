// Reports as people read them on a terminal.
#pragma once

#include <string>

#include "report/report.h"

namespace graphweld {

// The main job's before/after table.
std::string SummaryText(const Report& report);
// A line with the status, and one for each note.
std::string VerificationText(const Verification& verification);
// "'NAME' at NODES: ERROR"
std::string FailureText(const FailedOptimization& failure);

}  // namespace graphweld
