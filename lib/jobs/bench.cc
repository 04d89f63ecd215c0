#include "jobs/bench.h"

#include <algorithm>

#include "formats/model_file.h"
#include "support/files.h"

namespace graphweld {
namespace {

constexpr int kMostStepTimings = 50;

// The first model's inputs, in the order in which `other` takes them.
Inputs InputsByName(const Model& first, const Inputs& inputs, const Model& other, const std::string& path) {
  const std::vector<Value*>& given = first.graph().inputs;
  Inputs matched;
  for (const Value* input : other.graph().inputs) {
    const auto found = std::ranges::find(given, input->name, &Value::name);
    Require(found != given.end() || input->default_value, path, ": the first model has no input ",
            input->name, "\nTwo models are timed on the same inputs; time these one at a time.");
    matched.push_back(found == given.end() ? Datum() : inputs[found - given.begin()]);
  }
  return matched;
}

}  // namespace

Report Bench(const BenchSettings& settings) {
  const std::vector<std::string>& paths = settings.models;
  if (paths.empty() || paths.size() > 2) Fail(ErrorKind::kUsage, "bench takes one model, or two to compare");
  Progress progress(settings.on_progress);
  const Model model = LoadModel(paths[0]);
  const InputRequest request = MakeInputRequest(model, settings.inputs);
  std::vector<Inputs> inputs = {NamingFile(paths[0], [&] { return TimingInputs(model, request); })};
  std::vector<Plan> plans;
  plans.push_back(FirstRun(paths[0], model, inputs[0], settings.execution).plan.value());
  if (paths.size() == 2) {
    const Model other = LoadModel(paths[1]);
    inputs.push_back(InputsByName(model, inputs[0], other, paths[1]));
    plans.push_back(FirstRun(paths[1], other, inputs[1], settings.execution).plan.value());
  }

  std::vector<std::function<void()>> candidates;
  candidates.reserve(plans.size());
  for (size_t i = 0; i < plans.size(); ++i) candidates.emplace_back([&, i] { plans[i].Execute(inputs[i]); });
  const std::vector<Timing> timings = TimeInterleaved(
      candidates, {.runs = settings.runs,
                   .on_round = [&](int done, int total) { progress.Show("timing", done, total); }});

  Report report{.command = "bench", .original_graph = paths[0]};
  Plan& plan = plans[0];
  report.level = plan.options().level;
  report.test_shapes = ShapesOf(model, inputs[0]);
  for (size_t i = 0; i < plans.size(); ++i) {
    const PlanOptions& options = plans[i].options();
    report.variants.push_back(VariantOf(plans.size() == 1 ? VariantName(options) : paths[i], options));
    report.variants.back().profile = ProfileOf(plans[i], timings[i], report.test_shapes);
  }
  if (plans.size() == 2)
    report.measured_speedup = MeasurementOf(SpeedupOf(timings[0], timings[1]), timings[0].runs());

  // Reading the clock between steps takes time, so these runs are apart from the timed ones.
  progress.Show("profiling");
  const int runs = std::min(timings[0].runs(), std::clamp(timings[0].runs() / 3, 3, kMostStepTimings));
  report.kernels = KernelsOf(plan, ProfileSteps(std::vector{&plan}, inputs[0], runs)[0]);
  report.compilation = CompilationOf(plan);
  report.peaks = MeasurePeaks(plan.options().target);
  return report;
}

}  // namespace graphweld
