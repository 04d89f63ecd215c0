// Reports as people read them on a terminal.
#pragma once

#include <string>

#include "report/report.h"

namespace graphweld {

// The main job's before/after table.
std::string SummaryText(const Report& report);
// "1.25x (1.21 to 1.30)"
std::string SpeedupText(const Measurement& speedup);
// A line with the status, and one for each note.
std::string VerificationText(const Verification& verification);
std::string CheckedRewritesText(const Coverage& coverage);  // "410 of 412 rewrites"; empty without any.
// "'NAME' at NODES: ERROR"
std::string FailureText(const FailedOptimization& failure);

}  // namespace graphweld
