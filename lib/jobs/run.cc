#include "jobs/run.h"

#include <algorithm>

#include "formats/model_file.h"
#include "formats/tensor_file.h"
#include "support/error.h"

namespace graphweld {
namespace {

Inputs ReadInputs(const Graph& graph, const std::string& folder) {
  Inputs inputs(graph.inputs.size());
  if (folder.empty()) {
    for (const Value* input : graph.inputs) {
      if (input->default_value) continue;
      Fail(ErrorKind::kUsage, "the input ", input->name,
           " needs a value\nGive --input-data DIR, a folder with ",
           "input_0.pb, input_1.pb, ... or with NAME.npy for each input.");
    }
    return inputs;
  }
  for (NamedDatum& given : LoadInputs(graph, folder)) {
    inputs[std::ranges::find(graph.inputs, given.name, &Value::name) - graph.inputs.begin()] =
        std::move(given.datum);
  }
  return inputs;
}

std::string TypeText(const Datum& datum) {
  if (datum.is_sequence) return StrCat("sequence of ", datum.sequence.size());
  return datum ? StrCat(NameOf(datum.tensor.type()), ListText(datum.tensor.dims())) : "nothing";
}

}  // namespace

std::vector<WrittenOutput> RunModel(const RunSettings& settings, FileTransaction& files) {
  const Model model = LoadModel(settings.model);
  const Graph& graph = model.graph();
  const FirstRun run(settings.model, model, ReadInputs(graph, settings.input_folder), settings.execution);
  const TensorFormat format =
      settings.input_folder.empty() ? TensorFormat::kProto : FormatOfFolder(settings.input_folder);
  std::vector<WrittenOutput> written;
  for (std::string& path : StageOutputs(files, graph, run.outputs, settings.output_folder, format)) {
    const size_t index = written.size();
    written.push_back({graph.output_declarations[index].name, TypeText(run.outputs[index]), std::move(path)});
  }
  return written;
}

}  // namespace graphweld
