#include <string>
#include <vector>

#include "commands.h"
#include "kernels/target.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

int Run() {
  const std::vector<kernels::Target> supported = kernels::SupportedTargets();
  Table table({"Target", "On this CPU", "Uses"});
  for (const kernels::Target target : kernels::BuiltTargets()) {
    const std::span<const std::string_view> features = kernels::TargetFeatures(target);
    const char* state = !kernels::IsSupported(target) ? "not supported"
                        : target == supported.back()  ? "supported, default"
                                                      : "supported";
    table.AddRow({std::string(kernels::TargetName(target)), state,
                  Join(std::vector<std::string>(features.begin(), features.end()), " ")});
  }
  Print(table.Text());
  return kExitDone;
}

}  // namespace

Command TargetsCommand() {
  return {"targets", "List the SIMD targets that are built in, and which this CPU runs", "graphweld targets",
          [](Flags&) -> Action { return Run; }};
}

}  // namespace graphweld
