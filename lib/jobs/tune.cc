#include "jobs/tune.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "formats/model_file.h"
#include "graph/traversal.h"
#include "jobs/tuning_file.h"
#include "ops/schema/definition.h"
#include "report/terminal.h"
#include "support/files.h"
#include "verify/agreement.h"
#include "verify/rounding_noise.h"

namespace graphweld {
namespace {

constexpr double kSecondsPerVariant = 0.4;
constexpr double kSmallestGain = 1.03;  // Less is taken for noise.
constexpr int kProfiledRuns = 7;

// Level x target x threads, without the default one.
std::vector<PlanOptions> Challengers(const ExecutionSettings& settings, const PlanOptions& standard) {
  std::vector<int> levels = {standard.level};
  if (!settings.level) levels = {2, 1, 0};  // Level 3 approximates, so it must be asked for.
  std::vector<kernels::Target> targets = {standard.target};
  if (!settings.machine.target)
    targets.assign(kernels::BuiltTargets().rbegin(), kernels::BuiltTargets().rend());
  std::set<int, std::greater<>> thread_counts = {standard.threads};
  if (settings.machine.threads == 0) thread_counts.insert({1, (standard.threads + 1) / 2});
  std::vector<PlanOptions> challengers;
  for (const kernels::Target target : targets) {
    for (const int level : levels) {
      for (const int threads : thread_counts) challengers.push_back({threads, target, level});
    }
  }
  std::erase_if(challengers,
                [&](const PlanOptions& each) { return VariantName(each) == VariantName(standard); });
  return challengers;
}

std::map<std::string, double> TimeByKey(const Plan& plan, const std::vector<double>& step_ms) {
  std::map<std::string, double> times;
  const std::vector<StepInfo> steps = plan.steps();
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const ChoicePoint& point : steps[i].choices) times[point.key] += step_ms[i];
  }
  return times;
}

// The alternatives of each step's decision number `position`, by key.
std::map<std::string, std::vector<std::string>> DecisionsAt(const Plan& plan, size_t position) {
  std::map<std::string, std::vector<std::string>> decisions;
  for (const StepInfo& step : plan.steps()) {
    if (position < step.choices.size())
      decisions[step.choices[position].key] = step.choices[position].alternatives;
  }
  return decisions;
}

// Plans hold their own packed weights, so each variant is timed in turns with the default one alone.
class Tuner {
 public:
  Tuner(const TuneSettings& settings, const Model& model, const Inputs& inputs, TuneResult& result)
      : settings_(settings),
        model_(model),
        inputs_(inputs),
        result_(result),
        report_(result.report),
        progress_(settings.on_progress),
        tolerance_(ToleranceFor(model)) {
    tolerance_.rtol = settings.rtol;
    tolerance_.atol = settings.atol;
    // Where activations are rounded to eight bits, the last bit of a sum can move one of them by a whole
    // step.
    constexpr double kQuantizedRtol = 0.1;
    const auto is_quantized = [](const Node* node) { return HasTrait(*node, kQuantization); };
    if (!tolerance_.is_users() && std::ranges::any_of(AllNodes(model.graph()), is_quantized))
      tolerance_.rtol = kQuantizedRtol;
  }

  std::optional<PlanOptions> Run() {
    const MachineSettings& machine = settings_.execution.machine;
    best_ = {machine.Threads(), machine.Target(), settings_.execution.level.value_or(kDefaultLevel)};
    tolerance_.approximate = best_.level == 3;
    FindExpectedOutputs();
    if (!TryVariant(best_)) return std::nullopt;
    const std::vector<PlanOptions> challengers = Challengers(settings_.execution, best_);
    for (size_t i = 0; i < challengers.size(); ++i) {
      progress_.Show("timing variants", static_cast<int64_t>(i), std::ssize(challengers));
      TryVariant(challengers[i]);
    }
    Plan untuned(model_, inputs_, best_);
    const PlanOptions tuned = TuneKernels();
    if (!tuned.choices.empty()) TryVariant(tuned);
    Plan winner(model_, inputs_, best_);
    report_.improvements = MeasureImprovements(untuned, winner, inputs_, ProfiledRuns());
    // Both plans fuse alike, so only the tuned kernels have changed.
    std::erase_if(*report_.improvements, [](const KernelImprovement& each) { return !each.tuned; });
    report_.compilation = CompilationOf(winner);
    report_.measured_speedup = best_speedup_;
    report_.level = best_.level;
    return best_;
  }

 private:
  int ProfiledRuns() const { return settings_.runs > 0 ? settings_.runs : kProfiledRuns; }

  // An output that differs between two runs of one plan depends on random numbers, and cannot be checked.
  void FindExpectedOutputs() {
    Plan plain(model_, inputs_, {best_.threads, best_.target, 0});
    expected_ = plain.Run(inputs_);
    const std::vector<Datum> again = plain.Run(inputs_);
    for (size_t i = 0; i < again.size(); ++i) {
      if (Compare(expected_[i], again[i], {0, 0}).holds()) continue;
      expected_[i] = {};
      report_.notes.push_back(
          StrCat("the output ", NameOfOutput(i), " is random, so variants were not compared on it"));
    }
  }

  const std::string& NameOfOutput(size_t index) const {
    return model_.graph().output_declarations[index].name;
  }

  // Through many quantizers, one element that rounds the other way moves the outputs as far as it may.
  bool DiffersByRounding(size_t index, const Datum& output) {
    if (settings_.rtol || settings_.atol) return false;
    if (!noise_) {
      plain_.emplace(model_, PlanOptions{best_.threads, best_.target, 0});
      noise_.emplace(model_, *plain_, inputs_, expected_, /*exact_inputs=*/false);
    }
    const Tolerance tolerance = ToleranceFor(model_);
    return noise_->Explains(static_cast<int>(index), Compare(expected_[index], output, tolerance), tolerance);
  }

  // A plan whose outputs agree with the expected ones. Otherwise nothing, and a failure in the report.
  std::optional<Plan> BuildChecked(const PlanOptions& options, const std::string& name) {
    try {
      Plan plan(model_, inputs_, options);
      const std::vector<Datum> outputs = plan.Run(inputs_);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (!expected_[i]) continue;
        const Agreement agreement = Compare(expected_[i], outputs[i], tolerance_);
        Require(agreement.holds() || DiffersByRounding(i, outputs[i]), "output ", NameOfOutput(i),
                " differs from that of level 0: ", agreement.difference);
      }
      return plan;
    } catch (const Error& error) {
      report_.failures.push_back({.name = name, .error = error.what()});
      return std::nullopt;
    }
  }

  // The first one that is tried becomes the default. Returns whether it could be timed.
  bool TryVariant(const PlanOptions& options) {
    Variant& variant = report_.variants.emplace_back(VariantOf(VariantName(options), options));
    std::optional<Measurement>& speedup = result_.speedups.emplace_back();
    std::optional<Plan> plan = BuildChecked(options, variant.id);
    if (!plan) {
      variant.error = report_.failures.back().error;
      return false;
    }
    std::vector<std::function<void()>> candidates = {[&] { plan->Execute(inputs_); }};
    if (standard_) candidates.emplace_back([&] { standard_->Execute(inputs_); });
    const std::vector<Timing> timings = TimeInterleaved(candidates, {settings_.runs, kSecondsPerVariant});
    variant.profile = ProfileOf(*plan, timings.front(), report_.test_shapes);
    const Speedup gain = SpeedupOf(timings.back(), timings.front());
    speedup = MeasurementOf(gain, timings.front().runs());
    if (!standard_) {
      standard_ = std::move(plan);
      best_speedup_ = *speedup;
    } else if (gain.low > 1 &&
               gain.factor > best_speedup_.value * (options.choices.empty() ? kSmallestGain : 1)) {
      best_ = options;
      best_speedup_ = *speedup;
    }
    return true;
  }

  // One plan tries the same alternative of every kernel, and each kernel is judged by its own steps. Where a
  // step makes several decisions, they are settled one after another.
  PlanOptions TuneKernels() {
    PlanOptions options = best_;
    for (size_t position = 0;; ++position) {
      Plan current(model_, inputs_, options);
      current.Execute(inputs_);
      const auto decisions = DecisionsAt(current, position);
      if (decisions.empty()) return options;
      std::map<std::string, double> gains;
      for (size_t alternative = 1;; ++alternative) {
        progress_.Show(StrCat("timing kernels, alternative ", alternative));
        KernelChoices tried;
        for (const auto& [key, names] : decisions) {
          if (alternative < names.size()) tried[key] = names[alternative];
        }
        if (tried.empty()) break;
        for (const auto& [key, gain] : GainsOf(tried, current, StrCat("kernel alternative ", alternative))) {
          if (gain <= std::max(kSmallestGain, gains[key])) continue;
          gains[key] = gain;
          options.choices[key] = tried[key];
        }
      }
    }
  }

  // For each key, how many times as fast its steps are with the choice.
  std::map<std::string, double> GainsOf(const KernelChoices& tried, Plan& current, const std::string& name) {
    PlanOptions options = current.options();
    for (const auto& [key, choice] : tried) options.choices[key] = choice;
    std::optional<Plan> trial = BuildChecked(options, name);
    if (!trial) return {};
    const auto step_ms = ProfileSteps(std::vector{&current, &*trial}, inputs_, ProfiledRuns());
    std::map<std::string, double> before = TimeByKey(current, step_ms[0]), gains;
    for (const auto& [key, after] : TimeByKey(*trial, step_ms[1])) {
      if (tried.contains(key) && after > 0) gains[key] = before[key] / after;
    }
    return gains;
  }

  const TuneSettings& settings_;
  const Model& model_;
  const Inputs& inputs_;
  TuneResult& result_;
  Report& report_;
  Progress progress_;
  Tolerance tolerance_;
  std::vector<Datum> expected_;
  std::optional<Session> plain_;  // At level 0, for `noise_`.
  std::optional<RoundingNoise> noise_;
  std::optional<Plan> standard_;
  PlanOptions best_;
  Measurement best_speedup_;
};

}  // namespace

TuneResult Tune(const TuneSettings& settings, FileTransaction& files) {
  const Model model = LoadModel(settings.model);
  TuneResult result{.report = {.command = "tune", .original_graph = settings.model},
                    .tuning_file = settings.execution.tuning_file};
  std::string& file = result.tuning_file;
  if (file.empty()) file = std::filesystem::path(settings.model).replace_extension(".tuning.json");
  // Read first: a file that is something else must not be replaced, nor found out after all the timing.
  files.Reserve(file);
  TuningToExtend(file);

  const InputRequest request = MakeInputRequest(model, settings.inputs);
  const Inputs inputs = NamingFile(settings.model, [&] { return TimingInputs(model, request); });
  result.report.test_shapes = ShapesOf(model, inputs);
  const std::optional<PlanOptions> best =
      NamingFile(settings.model, [&] { return Tuner(settings, model, inputs, result).Run(); });
  if (!best) return result;

  result.winner = VariantName(*best);
  TuningEntry entry = NewTuningEntry(model, inputs);
  entry.options = *best;
  files.Update(file, [file, entry] {
    std::vector<TuningEntry> entries = TuningToExtend(file);  // Another job may have added some meanwhile.
    std::erase_if(entries, [&](const TuningEntry& old) { return SameWork(old, entry); });
    entries.push_back(entry);
    return TuningJson(entries);
  });
  return result;
}

}  // namespace graphweld
