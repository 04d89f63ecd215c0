#include "executor/plan.h"

#include <algorithm>
#include <list>

#include "executor/lowerer.h"
#include "executor/specialization.h"
#include "executor/timing.h"
#include "graph/traversal.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Each stage rewrites all that is left of the graph, so their number is bounded. The last takes the rest.
constexpr int kMostStages = 48;
// Each has packed weights of its own.
constexpr size_t kSuccessorsKept = 4;

}  // namespace

// What a stage assumes about one of its inputs.
struct Assumption {
  Assumption(const Datum& datum, bool is_pinned)
      : type(datum.tensor.type()), dims(datum.tensor.dims()), pinned(is_pinned ? Owned(datum) : Datum()) {}

  bool HoldsFor(const Datum* datum) const {
    const Tensor& tensor = datum->tensor;
    return tensor.type() == type && tensor.dims() == dims && (!pinned || tensor == pinned.tensor);
  }

  ElementType type;
  Dims dims;
  Datum pinned;
};

struct Stage {
  bool Accepts(std::span<const Datum* const> arguments) const {
    return std::ranges::equal(assumptions, arguments, &Assumption::HoldsFor);
  }

  Model model;  // All that remains to be computed.
  std::vector<Assumption> assumptions;
  Partition partition;
  std::unique_ptr<StepSchedule> schedule;
  std::vector<const Datum*> results;
  std::list<Stage> successors;  // The most recently used first.
  int64_t removed_nodes = 0;
  double compilation_time_ms = 0;
};

struct Plan::State {
  explicit State(PlanOptions given) : options(std::move(given)), pool(options.threads) {}

  void Compile(Stage& stage, int depth, double start_ms) const {
    stage.removed_nodes = Specialize(stage.model, options.level);
    stage.partition = PartitionGraph(stage.model, depth + 1 < kMostStages);
    stage.schedule = Lower(stage.model, stage.partition, options, source_nodes);
    stage.results.resize(stage.partition.results.size());
    stage.compilation_time_ms = NowMs() - start_ms;
  }

  // The stage that goes on from the results of `stage`.
  Stage& SuccessorOf(Stage& stage, int depth) const {
    std::list<Stage>& known = stage.successors;
    const auto found =
        std::ranges::find_if(known, [&](const Stage& next) { return next.Accepts(stage.results); });
    if (found != known.end()) {
      known.splice(known.begin(), known, found);
      return known.front();
    }
    if (known.size() == kSuccessorsKept) known.pop_back();
    const double start_ms = NowMs();
    std::list<Stage> fresh(1);
    Stage& next = fresh.front();
    std::vector<int> boundary;
    std::vector<const Datum*> data = stage.results;
    next.assumptions.reserve(data.size());
    for (size_t i = 0; i < data.size(); ++i) {
      boundary.push_back(stage.partition.results[i]->id);
      const Assumption& assumption = next.assumptions.emplace_back(*data[i], stage.partition.pinned[i]);
      if (assumption.pinned) data[i] = &assumption.pinned;
    }
    next.model = stage.model.Clone();
    CutAt(next.model, boundary, stage.partition.pinned, data);
    Compile(next, depth, start_ms);
    known.splice(known.begin(), fresh);
    return next;
  }

  // The first stage, and those that the last run went on to.
  std::vector<const Stage*> Path() const {
    std::vector<const Stage*> path = {&first};
    while (!path.back()->successors.empty()) path.push_back(&path.back()->successors.front());
    return path;
  }

  PlanOptions options;
  ThreadPool pool;
  int source_nodes = 0;
  int64_t original_nodes = 0;
  Stage first;
  std::vector<const Datum*> arguments;
};

Plan::Plan(const Model& model, std::span<const Datum> inputs, PlanOptions options) {
  const double start_ms = NowMs();
  Ensure(options.threads >= 1, "a plan needs a thread");
  if (!kernels::IsSupported(options.target)) {
    Fail(ErrorKind::kUnsupported, "the target ", kernels::TargetName(options.target), " does not run here");
  }
  state_ = std::make_unique<State>(std::move(options));
  state_->source_nodes = model.node_count();
  state_->original_nodes = CountOperations(model);
  state_->arguments.resize(inputs.size());
  Stage& first = state_->first;
  first.model = model.Clone();
  first.model.portable = false;
  for (int id = 0; id < model.node_count(); ++id) first.model.node(id).absorbed.clear();
  BindInputs(first.model, inputs);
  for (const Datum& input : inputs) first.assumptions.emplace_back(input, false);
  state_->Compile(first, 0, start_ms);
}

Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

void Plan::Execute(std::span<const Datum> inputs, std::vector<double>* step_ms) {
  Stage* stage = &state_->first;
  Require(inputs.size() == state_->arguments.size(), "the number of inputs is not the planned one");
  for (size_t i = 0; i < inputs.size(); ++i) state_->arguments[i] = &inputs[i];
  std::span<const Datum* const> arguments = state_->arguments;
  Require(stage->Accepts(arguments), "the inputs do not have the planned types and shapes");
  if (step_ms) step_ms->clear();
  for (int depth = 1;; ++depth) {
    stage->schedule->Run(arguments, state_->pool, step_ms);
    std::ranges::transform(stage->schedule->results, stage->results.begin(), &Slot::datum);
    if (!stage->partition.has_later) return;
    arguments = stage->results;
    stage = &state_->SuccessorOf(*stage, depth);
  }
}

std::vector<Datum> Plan::Run(std::span<const Datum> inputs) {
  Execute(inputs);
  std::vector<Datum> outputs;
  for (const Datum* result : state_->Path().back()->results) outputs.push_back(Owned(*result));
  return outputs;
}

std::vector<StepInfo> Plan::steps() const {
  std::vector<StepInfo> steps;
  for (const Stage* stage : state_->Path()) {
    for (const Step& step : stage->schedule->steps) steps.push_back(step.info);
  }
  return steps;
}

PlanStatistics Plan::statistics() const {
  PlanStatistics total{.original_nodes = state_->original_nodes};
  for (const Stage* stage : state_->Path()) {
    const StepSchedule& schedule = *stage->schedule;
    total.stages += 1;
    total.compilation_time_ms += stage->compilation_time_ms;
    total.optimized_nodes += std::ssize(stage->partition.now);
    total.dead_nodes_eliminated += stage->removed_nodes;
    total.execution_steps += std::ssize(schedule.steps);
    total.arena_bytes += schedule.arena_size.bytes;
    total.live_bytes += schedule.arena_size.live_bytes;
    total.weight_bytes += schedule.packed_weights.allocated();
    for (const Tensor& weight : schedule.weights_in_place) total.weight_bytes += weight.byte_size();
    for (const Step& step : schedule.steps) {
      total.fusions_applied += step.info.fused();
      total.reference_steps += step.info.kernel.starts_with("reference:");
      total.flops += step.info.flops;
    }
  }
  return total;
}

const PlanOptions& Plan::options() const { return state_->options; }

}  // namespace graphweld
