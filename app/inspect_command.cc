#include <memory>

#include "commands.h"
#include "jobs/job_files.h"
#include "options.h"
#include "report/inspection.h"
#include "report/terminal.h"

namespace graphweld {
namespace {

struct Arguments {
  std::string model;
  InterfaceSettings interface;
  InputSettings inputs;
  OutputSettings output;
};

Inspection InspectFile(const Arguments& arguments, FileTransaction& files) {
  int64_t stored_bytes = 0;
  const Model model = LoadWithInterface(arguments.model, arguments.interface, &stored_bytes);
  Inspection inspection = Inspect(model, MakeInputRequest(model, arguments.inputs));
  inspection.path = arguments.model;
  inspection.figures.file_bytes = stored_bytes;
  StageReport(files, arguments.output.report_file, InspectionJson(inspection));
  return inspection;
}

int Run(const Arguments& arguments) {
  const Inspection inspection =
      InTransaction([&](FileTransaction& files) { return InspectFile(arguments, files); });
  if (arguments.output.prints()) Print(InspectionText(inspection));
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto arguments = std::make_shared<Arguments>();
  flags.Positional("MODEL", arguments->model, "The model to describe");
  AddOutputFlags(flags, arguments->output);
  flags.Custom("--json", "", Flag::Arity::kNone, "As --report -",
               [&output = arguments->output](const std::string&) { output.report_file = "-"; });
  AddInputFlags(flags, arguments->inputs);
  AddInterfaceFlags(flags, arguments->interface);
  return [arguments] { return Run(*arguments); };
}

}  // namespace

Command InspectCommand() {
  return {"inspect", "Show a model's interface, operators, weights, FLOPs and memory",
          "graphweld inspect model.onnx\n"
          "graphweld inspect model.onnx --test-shape input_ids:8,512 --json",
          Define};
}

}  // namespace graphweld
