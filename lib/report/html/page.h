// The main job's report as one page that needs no other file and runs no script.
#pragma once

#include <string>

#include "report/report.h"

namespace graphweld {

std::string HtmlPage(const Report& report, const Model& original);

}  // namespace graphweld
