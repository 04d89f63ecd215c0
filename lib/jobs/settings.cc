#include "jobs/settings.h"

#include <algorithm>

#include "formats/model_file.h"
#include "formats/tensor_file.h"
#include "jobs/job_files.h"
#include "passes/convert/interface.h"
#include "passes/presets/presets.h"
#include "passes/resizing/resized_inputs.h"
#include "support/error.h"
#include "support/files.h"
#include "support/resources.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

// The input that `name` stands for: itself, or when it is empty the only input without a default.
std::string ResolveInputName(const Graph& graph, const std::string& name) {
  std::vector<std::string> names, required;
  for (const Value* input : graph.inputs) {
    if (input->name == name) return name;
    names.push_back(input->name);
    if (!input->default_value) required.push_back(input->name);
  }
  if (name.empty() && required.size() == 1) return required.front();
  const std::string listed = StrCat("\nThe inputs are: ", Join(required, ", "));
  if (name.empty()) Fail(ErrorKind::kUsage, "--test-shape needs the input's name, as in NAME:1,3", listed);
  const std::string nearest = NearestName(name, names);
  Fail(ErrorKind::kUsage, "--test-shape: the model has no input '", name, "'",
       nearest.empty() ? listed : StrCat("; did you mean '", nearest, "'?"));
}

// A file of bare elements takes its type from the input, and its shape from the request or the input. One
// open axis is worked out from the file's size.
Tensor LoadInputFile(const Value& input, const std::string& path, const NamedShapes& shapes) {
  if (path.ends_with(".npy") || path.ends_with(".pb")) {
    Tensor tensor = LoadTensor(path);
    Require(!Contradicts(Type::Of(tensor), input.type), path, ": ", Type::Of(tensor).ToString(),
            " does not fit the input '", input.name, "', ", input.declared.ToString());
    return tensor;
  }
  const auto file = MappedFile::Open(path);
  const std::string_view bytes = file->text();
  const ElementType element = input.declared.element;
  const auto given = shapes.find(input.name);
  Require(IsPlain(element) && (given != shapes.end() || input.declared.shape), path, ": the input '",
          input.name, "' needs a .npy or .pb file");
  const Shape shape = given != shapes.end() ? ToShape(given->second) : *input.declared.shape;
  Dims dims;
  for (const Expr& dim : shape) dims.push_back(dim.constant().value_or(1));
  const auto is_open = [](const Expr& dim) { return !dim.is_constant(); };
  if (const int64_t row = ByteSizeOf(element, dims); row > 0 && std::ranges::count_if(shape, is_open) == 1)
    dims[std::ranges::find_if(shape, is_open) - shape.begin()] = std::ssize(bytes) / row;
  Require(ByteSizeOf(element, dims) == std::ssize(bytes), path, ": its ", bytes.size(), " bytes are not ",
          NameOf(element), ShapeText(shape), "\nGive the input's shape with --test-shape.");
  Tensor tensor(element, dims);
  std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.mutable_bytes().begin());
  return tensor;
}

}  // namespace

int MachineSettings::Threads() const { return threads > 0 ? threads : UsableCores(); }

bool OutputSettings::prints() const { return !quiet && !TakesStandardOutput(report_file); }

Pipeline MakePipeline(const PipelineSettings& settings) {
  Pipeline pipeline = DefaultPipeline(settings.level.value_or(kDefaultLevel));
  for (const std::string& path : settings.rule_files) {
    pipeline.options.user_rules.push_back({path, ReadTextFile(path)});
  }
  if (!settings.preset.empty()) ApplyPreset(pipeline, settings.preset);
  if (!settings.config_file.empty()) {
    Configure(pipeline, ReadTextFile(settings.config_file), settings.config_file);
  }
  if (!settings.passes.empty()) KeepOnly(pipeline, settings.passes);
  if (!settings.skip.empty()) Skip(pipeline, settings.skip);
  if (settings.opset != 0) pipeline.opset = settings.opset;
  pipeline.standard_operators |= settings.standard_operators;
  if (settings.fold_limit_bytes)
    pipeline.options.fold_limit_bytes = pipeline.options.fold_total_bytes = *settings.fold_limit_bytes;
  return pipeline;
}

Model LoadWithInterface(const std::string& path, const InterfaceSettings& settings, int64_t* stored_bytes,
                        std::optional<Model>* unresized) {
  Model model = LoadModel(path, stored_bytes);
  if (settings.freeze_defaults) FreezeDefaults(model, settings.inputs);
  const bool cuts_inputs = !settings.inputs.empty();
  const auto is_cut = [&](const std::string& name) {
    const auto names_it = [&](const std::string& cut) { return cut == name || cut.starts_with(name + ":"); };
    return cuts_inputs && (name.empty() || std::ranges::any_of(settings.inputs, names_it));
  };
  const bool resizes = !settings.dimensions.empty() || !settings.input_shapes.empty();
  const Model before = resizes ? model.Clone() : Model();
  // Shapes of the present inputs come first, so that the tensors at the cut inherit them.
  for (const auto& [symbol, size] : settings.dimensions) FixDimension(model, symbol, size);
  for (const auto& [name, dims] : settings.input_shapes) {
    if (!is_cut(name)) SetInputShape(model, name, dims);
  }
  if (cuts_inputs || !settings.outputs.empty()) CutGraph(model, settings.inputs, settings.outputs);
  for (const auto& [name, dims] : settings.input_shapes) {
    if (is_cut(name)) SetInputShape(model, name, dims);
  }
  if (!settings.unused_outputs.empty()) DropOutputs(model, settings.unused_outputs);
  CheckNewNames(model, settings.new_names);
  if (!resizes) return model;
  std::optional<Model> baseline = FollowResizedInputs(model, before);
  if (unresized) *unresized = std::move(baseline);
  return model;
}

InterfaceSettings InterfaceFor(InterfaceSettings settings, const Pipeline& pipeline) {
  settings.freeze_defaults |= pipeline.freezes_defaults;
  settings.input_shapes.insert(pipeline.input_shapes.begin(), pipeline.input_shapes.end());
  settings.new_names.insert(pipeline.new_names.begin(), pipeline.new_names.end());
  return settings;
}

void NoteDefaults(const Model& model, std::vector<std::string>& notes) {
  const int64_t count = std::ranges::count_if(
      model.graph().inputs, [](const Value* input) { return input->default_value && !input->uses.empty(); });
  if (count == 0) return;
  notes.push_back(StrCat(count,
                         count == 1 ? " initializer is also an input" : " initializers are also inputs",
                         ", which callers may override, so not folded; --freeze-defaults makes ",
                         count == 1 ? "it a constant" : "them constants"));
}

InputRequest MakeInputRequest(const Model& model, const InputSettings& settings) {
  const Graph& graph = model.graph();
  InputRequest request{.seed = settings.seed};
  for (const auto& [name, dims] : settings.shapes) request.shapes[ResolveInputName(graph, name)] = dims;
  if (!settings.data_folder.empty()) {
    request.data.resize(graph.inputs.size());
    for (NamedDatum& given : LoadSomeInputs(graph, settings.data_folder)) {
      const auto input = std::ranges::find(graph.inputs, given.name, &Value::name);
      request.data[input - graph.inputs.begin()] = std::move(given.datum);
    }
  }
  for (const auto& [name, path] : settings.data_files) {
    request.data.resize(graph.inputs.size());
    const auto input = std::ranges::find(graph.inputs, ResolveInputName(graph, name), &Value::name);
    request.data[input - graph.inputs.begin()] = LoadInputFile(**input, path, request.shapes);
  }
  CheckRequest(model, request);
  return request;
}

void DropContradictedNames(Model& model, const InputRequest& request) {
  NamedShapes shapes = request.shapes;
  for (size_t i = 0; i < request.data.size(); ++i) {
    if (request.data[i].tensor) shapes[model.graph().inputs[i]->name] = request.data[i].tensor.dims();
  }
  SeparateDimensions(model, shapes);
}

VerifyOptions MakeVerifyOptions(const Model& model, const InputSettings& inputs,
                                const MachineSettings& machine, const CheckSettings& check) {
  Tolerance tolerance = ToleranceFor(model);
  tolerance.rtol = check.rtol;
  tolerance.atol = check.atol;
  return {.request = MakeInputRequest(model, inputs),
          .trial = {tolerance, {machine.Threads(), machine.Target(), /*level=*/0}},
          .memory_budget = check.memory_budget.value_or(DefaultMemoryBudget())};
}

}  // namespace graphweld
