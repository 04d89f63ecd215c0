#include "report/trace.h"

#include "report/terminal.h"
#include "support/json.h"

namespace graphweld {

std::string TraceJson(const std::vector<KernelProfile>& kernels) {
  const auto number = [](double value, int decimals) {
    return Json(Json::Kind::kNumber, FixedText(value, decimals));
  };
  Json trace(Json::Kind::kObject);
  Json& events = trace.Add("traceEvents", Json(Json::Kind::kArray));
  double start_ms = 0;
  for (const KernelProfile& step : kernels) {
    Json& event = events.Add(Json(Json::Kind::kObject));
    event.Add("name", Json::OfString(step.kernel));
    event.Add("ph", Json::OfString("X"));  // A complete event, in microseconds.
    event.Add("ts", number(start_ms * 1000, 3));
    event.Add("dur", number(step.time_ms * 1000, 3));
    event.Add("pid", Json::OfInteger(1));
    event.Add("tid", Json::OfInteger(1));
    Json& details = event.Add("args", Json(Json::Kind::kObject));
    details.Add("node", Json::OfString(step.name));
    if (step.flops) details.Add("flops", number(*step.flops, 0));
    if (step.bytes) details.Add("bytes", number(*step.bytes, 0));
    start_ms += step.time_ms;
  }
  return trace.Print();
}

}  // namespace graphweld
