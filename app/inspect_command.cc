#include <memory>

#include "commands.h"
#include "formats/model_file.h"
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

int Run(const Arguments& arguments) {
  const Model model = LoadWithInterface(arguments.model, arguments.interface);
  Inspection inspection = Inspect(model, MakeInputRequest(model, arguments.inputs));
  inspection.path = arguments.model;
  inspection.figures.file_bytes = StoredSize(arguments.model);
  DeliverReport(arguments.output, InspectionJson(inspection));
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
