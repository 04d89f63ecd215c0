#include <memory>

#include "commands.h"
#include "execution_options.h"
#include "jobs/job_files.h"
#include "jobs/run.h"
#include "report/terminal.h"

namespace graphweld {
namespace {

struct Settings : RunSettings {
  bool quiet = false;
};

int Run(const Settings& settings) {
  Table table({"Output", "Type", "File"});
  const auto written = InTransaction([&](FileTransaction& files) { return RunModel(settings, files); });
  for (const WrittenOutput& output : written) {
    table.AddRow({Printable(output.name), output.type, Printable(output.path)});
  }
  if (!settings.quiet) Print(table.Text());
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto settings = std::make_shared<Settings>();
  flags.Positional("MODEL", settings->model, "The model to run");
  flags.Text("--input-data", "DIR", settings->input_folder, "The inputs, as input_K.pb or NAME.npy");
  flags
      .Text("-o,--output-dir", "DIR", settings->output_folder,
            "Where output_K.pb, or .npy for .npy inputs, goes")
      .required = true;
  flags.Switch("-q,--quiet", settings->quiet, "Print only warnings and errors");
  AddExecutionFlags(flags, settings->execution);
  return [settings] { return Run(*settings); };
}

}  // namespace

Command RunCommand() {
  return {"run", "Execute a model once",
          "graphweld run model.onnx --input-data inputs --output-dir outputs\n"
          "graphweld run model.onnx --input-data inputs --output-dir outputs -O0 --threads 1",
          Define};
}

}  // namespace graphweld
