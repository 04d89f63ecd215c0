#include "fuzz/graphs/checks.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>

#include "executor/plan.h"
#include "formats/model_file.h"
#include "formats/tensor_file.h"
#include "fuzz/graphs/damage.h"
#include "fuzz/graphs/random.h"
#include "fuzz/graphs/trace.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/infer/onnx_disagreements.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/op.h"
#include "passes/convert/interface.h"
#include "passes/pipeline/pipeline.h"
#include "proto/export.h"
#include "proto/import.h"
#include "proto/model_message.h"
#include "support/error.h"
#include "support/files.h"

namespace graphweld::fuzz {
namespace {

std::vector<Trace> TracesOf(const RandomGraph& graph) {
  std::vector<Trace> traces;
  for (const std::vector<Datum>& inputs : graph.inputs) {
    try {
      if (Trace trace(graph.model, inputs); trace.IsAssumed()) traces.push_back(std::move(trace));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInput) throw;
    }
  }
  return traces;
}

Pipeline RandomPipeline(Random& random, const Model& model) {
  Pipeline pipeline = DefaultPipeline(random.Pick({1, 1, 2, 2, 2, 2, 3}));
  if (random.Chance(0.3))
    pipeline.opset = static_cast<int>(
        random.Int(random.Chance() ? model.OpsetOf() : std::max(model.OpsetOf(), 23), kLastOpset));
  return pipeline;
}

// As a reader of the written file sees it. Nothing where the opset cannot be raised, or only with a warning.
std::optional<Model> Optimized(const Model& original, const Pipeline& pipeline,
                               std::vector<Rewrite>* log = nullptr) {
  Model model = original.Clone();
  try {
    const PipelineResult result = RunPipeline(model, pipeline);
    if (!result.runaways.empty()) Fail(ErrorKind::kInternal, *result.runaways.begin(), " does not stop");
    if (log) *log = result.rewrites;
    if (!result.warnings.empty()) return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnsupported || pipeline.opset == 0) throw;
    return std::nullopt;
  }
  Model read = ImportModel(ExportModel(model, OnnxViewOf(model)));
  ValidateModel(read);
  return read;
}

std::string Judge(const Trace& trace, const std::vector<Datum>& actual, bool exact, Tally& tally) {
  ++tally.comparisons;
  std::string difference = trace.Difference(actual, exact);
  if (difference.empty() || exact || !trace.IsIllConditioned()) return difference;
  ++tally.excused;
  return "";
}

std::string PipelineFault(const Model& original, const Pipeline& pipeline, const std::vector<Trace>& traces,
                          Tally& tally, std::vector<Rewrite>& log) {
  try {
    const std::optional<Model> model = Optimized(original, pipeline, &log);
    if (!model) return "";
    for (const Trace& trace : traces) {
      const bool exact = pipeline.limits.exactness == Exactness::kExact;
      const std::vector<Datum> outputs = EvaluateModel(*model, trace.inputs());
      const bool is_strict = pipeline.limits.exactness == Exactness::kRounding && trace.IsCorrectlyRounded();
      std::string fault = Judge(trace, outputs, exact, tally);
      if (fault.empty() && is_strict) fault = trace.Difference(outputs, false);
      if (!fault.empty()) return fault;
    }
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string OptimizerFault(const Model& model, Pipeline pipeline, const std::vector<Trace>& traces,
                           Tally& tally) {
  std::vector<Rewrite> log;
  const std::string fault = PipelineFault(model, pipeline, traces, tally, log);
  for (const Rewrite& rewrite : log) ++tally.rewrites[rewrite.name];
  if (fault.empty()) return "";
  const int64_t total = std::ssize(log);
  Tally ignored;
  for (pipeline.limits.max_rewrites = 0; pipeline.limits.max_rewrites <= total;
       ++pipeline.limits.max_rewrites) {
    if (!PipelineFault(model, pipeline, traces, ignored, log).empty()) break;
  }
  return StrCat("rewrite ", log.empty() ? "none" : log.back().site, " (-O",
                static_cast<int>(pipeline.limits.exactness) + 1,
                pipeline.opset ? StrCat(" --opset ", pipeline.opset) : "",
                pipeline.limits.shuffle_seed ? ", shuffled" : "", "): ", fault);
}

std::string PlanFault(const Model& model, const PlanOptions& options, const Trace& trace, Tally& tally) {
  std::string fault, kernels;
  try {
    Plan plan(model, trace.inputs(), options);
    plan.Execute(trace.inputs());  // The run that is checked finds the arena dirty.
    fault = Judge(trace, plan.Run(trace.inputs()), false, tally);
    for (const StepInfo& step : plan.steps()) kernels += StrCat(" ", step.kernel);
  } catch (const Error& error) {
    fault = error.what();
  }
  if (fault.empty()) return "";
  return StrCat("plan (-O", options.level, ", ", kernels::TargetName(options.target), ", ", options.threads,
                " threads):", kernels, ": ", fault);
}

}  // namespace

std::string FindFault(const RandomGraph& graph, uint64_t seed, Tally& tally) {
  Random random(seed);
  const std::vector<Trace> traces = TracesOf(graph);
  if (traces.empty()) return "";
  for (const Trace& trace : traces) {
    if (const std::string fault = trace.InferenceFault(); !fault.empty()) return "inference: " + fault;
  }
  for (const uint64_t shuffle_seed : {uint64_t{0}, seed + 1}) {
    Pipeline pipeline = RandomPipeline(random, graph.model);
    pipeline.limits.shuffle_seed = shuffle_seed;
    if (std::string fault = OptimizerFault(graph.model, pipeline, traces, tally); !fault.empty())
      return fault;
  }
  for (const int level : {0, 2}) {
    const PlanOptions options = {random.Chance(0.03) ? 3 : 1, random.Pick(kernels::SupportedTargets()),
                                 level};
    const Trace& trace = traces[random.Int(0, std::ssize(traces) - 1)];
    if (std::string fault = PlanFault(graph.model, options, trace, tally); !fault.empty()) return fault;
  }
  return "";
}

RandomGraph Shrunk(RandomGraph graph, uint64_t seed) {
  for (const Node* node : SortedNodes(graph.model.graph())) {
    if (!node->output() || !node->output()->type.is_tensor()) continue;
    RandomGraph cut{graph.model.Clone(), std::vector<std::vector<Datum>>(graph.inputs.size())};
    CutGraph(cut.model, {}, {node->output()->name});
    for (size_t i = 0; i < graph.model.graph().inputs.size(); ++i) {
      if (!std::ranges::count(cut.model.graph().inputs, graph.model.graph().inputs[i]->id, &Value::id))
        continue;
      for (size_t set = 0; set < graph.inputs.size(); ++set) cut.inputs[set].push_back(graph.inputs[set][i]);
    }
    if (Tally ignored; !FindFault(cut, seed, ignored).empty()) return cut;
  }
  return graph;
}

std::string FindFaultWhenDamaged(const RandomGraph& graph, uint64_t seed, const std::string& path) {
  std::string fault;
  const auto succeeds = [&](const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) fault = error.what();
      return false;
    }
  };
  Random random(seed);
  ModelMessage message = ExportModel(graph.model);
  message.InlineAll();
  for (int64_t left = random.Int(1, 3), tries = 0; left > 0 && tries < 20; ++tries) {
    left -= succeeds([&] { Damage(random, *message.proto().mutable_graph()); });
  }
  if (!path.empty()) WriteFile(path, message.proto().SerializeAsString());
  Model model;
  if (!succeeds([&] { ValidateModel(model = ImportModel(std::move(message))); })) return fault;
  std::vector<Datum> inputs = graph.inputs[0];
  inputs.resize(model.graph().inputs.size());
  succeeds([&] { Optimized(model, RandomPipeline(random, model)); });
  const auto is_long_loop = [](const Node* node) {
    const Tensor trips = Op(*node).Known(0);
    return node->op == "Loop" && (!trips || trips.size() != 1 || trips.IntAt(0) > 100);
  };
  if (std::ranges::any_of(AllNodes(model.graph()), is_long_loop)) return fault;  // It would run to the limit.
  succeeds([&] { EvaluateModel(model, inputs); });
  for (const int level : {0, 2}) succeeds([&] { Plan(model, inputs, {.level = level}).Run(inputs); });
  return fault;
}

void SaveCase(const RandomGraph& graph, uint64_t seed, const std::string& folder) {
  Random random(seed);
  const std::vector<Trace> traces = TracesOf(graph);
  const std::optional<Model> optimized = Optimized(graph.model, RandomPipeline(random, graph.model));
  if (!optimized || traces.empty()) return;
  const Trace& trace = traces[seed % traces.size()];
  std::filesystem::create_directories(folder);
  if (!trace.MeetsQuirk() && !trace.IsIllConditioned())
    SaveOutputs(graph.model.graph(), trace.outputs(), folder);
  SaveModel(graph.model, folder + "/model.onnx");
  SaveModel(*optimized, folder + "/optimized.onnx", {.external_data = random.Chance()});
  for (size_t i = 0; i < trace.inputs().size(); ++i) {
    SaveTensor(trace.inputs()[i].tensor, graph.model.graph().inputs[i]->name,
               StrCat(folder, "/input_", i, ".pb"));
  }
}

}  // namespace graphweld::fuzz
