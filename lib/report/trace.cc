#include "report/trace.h"

#include "report/document.h"

namespace graphweld {

std::string TraceJson(const std::vector<KernelProfile>& kernels) {
  Document events = Document::array();
  double start_ms = 0;
  for (const KernelProfile& step : kernels) {
    Document details = {{"node", step.name}};
    if (step.flops) details["flops"] = *step.flops;
    if (step.bytes) details["bytes"] = *step.bytes;
    events.push_back({{"name", step.kernel},
                      {"ph", "X"},  // A complete event, in microseconds.
                      {"ts", start_ms * 1000},
                      {"dur", step.time_ms * 1000},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", details}});
    start_ms += step.time_ms;
  }
  return Dump({{"traceEvents", events}});
}

}  // namespace graphweld
