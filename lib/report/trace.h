// A profile in the Trace Event format, which chrome://tracing and Perfetto open.
#pragma once

#include <string>
#include <vector>

#include "report/report.h"

namespace graphweld {

// The steps one after another, each as long as its median time.
std::string TraceJson(const std::vector<KernelProfile>& kernels);

}  // namespace graphweld
