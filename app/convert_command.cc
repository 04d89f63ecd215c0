#include <memory>
#include <string>

#include "commands.h"
#include "formats/model_file.h"
#include "jobs/job_files.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

struct Arguments {
  std::string input, output;
  bool external_data = false;
  bool quiet = false;
};

int Run(const Arguments& arguments) {
  const int64_t bytes = InTransaction([&](FileTransaction& files) {
    return StageConversion(files, arguments.input, arguments.output, arguments.external_data);
  });
  if (!arguments.quiet && !IsStandardOutput(arguments.output)) {
    Print(StrCat("Wrote ", Printable(arguments.output), " (", BytesText(static_cast<double>(bytes)), ")\n"));
  }
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto arguments = std::make_shared<Arguments>();
  flags.Positional("IN", arguments->input, "The model: .onnx, .onnxtxt, .onnxjson, .txtpb or .json");
  flags.Text("-o,--output", "OUT", arguments->output, "Where it goes; the extension picks the format")
      .required = true;
  flags.Switch("--external-data,--save-as-external-data", arguments->external_data,
               "Put the weights in a file beside the model");
  flags.Switch("-q,--quiet", arguments->quiet, "Print errors only");
  return [arguments] { return Run(*arguments); };
}

}  // namespace

Command ConvertCommand() {
  return {"convert", "Write a model in another format, without optimizing it",
          "graphweld convert model.onnx -o model.json\n"
          "graphweld convert layer.json -o layer.onnx\n"
          "graphweld convert model.onnx -o split.onnx --external-data",
          Define};
}

}  // namespace graphweld
