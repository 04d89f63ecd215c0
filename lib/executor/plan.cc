#include "executor/plan.h"

#include <algorithm>
#include <list>
#include <utility>

#include "executor/lower/schedule_builder.h"
#include "executor/nested/nested_session.h"
#include "executor/prepare/open_length.h"
#include "executor/prepare/plan_basis.h"
#include "executor/prepare/specialization.h"
#include "executor/runtime/runtime.h"
#include "executor/timing.h"
#include "graph/traversal.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Each stage copies all that is left of the graph, so their number is bounded. The last takes the rest.
constexpr int kMostStages = 48;
// The variants of a later stage that are kept. They share the packed weights of the stage before them.
constexpr size_t kSuccessorsKept = 4;
constexpr int64_t kAnyLength = -1;

bool HasBranch(const Model& model) {
  return std::ranges::any_of(model.graph().node_pool,
                             [](const Node* node) { return node->alive && node->Is("If"); });
}

}  // namespace

// What a stage assumes about one of its inputs.
struct Assumption {
  Assumption(const Datum& datum, bool is_pinned)
      : type(datum.tensor.type()), dims(datum.tensor.dims()), pinned(is_pinned ? Owned(datum) : Datum()) {}

  bool HoldsFor(const Datum* datum) const {
    const Tensor& tensor = datum->tensor;
    const auto fits = [](int64_t planned, int64_t given) {
      return planned == given || planned == kAnyLength;
    };
    return tensor.type() == type && std::ranges::equal(dims, tensor.dims(), fits) &&
           (!pinned || tensor == pinned.tensor);
  }

  ElementType type;
  Dims dims;
  Datum pinned;
};

struct Stage {
  bool Accepts(std::span<const Datum* const> arguments) const {
    return std::ranges::equal(assumptions, arguments, &Assumption::HoldsFor);
  }

  int64_t UnsharedBytes() const {
    int64_t bytes = unshared_bytes + (weights ? weights->bytes() : 0);
    for (const auto& nested : schedule->nested) bytes += nested->UnsharedBytes();
    for (const Stage& next : successors) bytes += next.UnsharedBytes();
    return bytes;
  }

  Model model;  // All that remains to be computed.
  std::vector<Assumption> assumptions;
  Partition partition;
  std::unique_ptr<WeightCache> weights;  // For the later stages, if there are any.
  std::unique_ptr<StepSchedule> schedule;
  std::vector<const Datum*> results;
  std::list<Stage> successors;  // The most recently used first.
  int64_t unshared_bytes = 0;
  int64_t removed_nodes = 0;
  double compilation_time_ms = 0;
};

struct Plan::State {
  void CompileFirst(const Model& model, std::span<const Datum> inputs) {
    const double start_ms = NowMs();
    source_nodes = model.node_count();
    original_nodes = basis ? basis->original_nodes : CountOperations(model);
    arguments.resize(inputs.size());
    first.model = PrivateCopy(model);
    BindInputs(first.model, inputs);
    first.assumptions.reserve(inputs.size());
    for (const Datum& input : inputs) first.assumptions.emplace_back(input, false);
    open_axes = OpenAxesFor(inputs);
    BindOpenLength(first.model, open_axes);
    for (const OpenAxis& open : open_axes) first.assumptions[open.input].dims[open.axis] = kAnyLength;
    Compile(first, 0, basis && basis->simplified, basis ? &basis->weights : nullptr, start_ms);
  }

  std::vector<OpenAxis> OpenAxesFor(std::span<const Datum> inputs) const {
    if (!basis || basis->open_caches.empty()) return {};
    return FindOpenAxes(basis->model, basis->open_caches, inputs);
  }

  // `inherited` holds the packed forms of the constants that the stage's model was copied with.
  void Compile(Stage& stage, int depth, bool simplified, WeightCache* inherited, double start_ms) const {
    stage.removed_nodes = Specialize(stage.model, runtime->options.level, simplified);
    const bool in_body = runtime->role == SessionRole::kSubgraph;
    stage.partition = open_axes.empty() ? PartitionGraph(stage.model, depth + 1 < kMostStages, in_body)
                                        : PartitionByLength(stage.model);
    stage.schedule = BuildSchedule(
        stage.model, stage.partition, *runtime, source_nodes,
        {runtime->ArenaOfStage(depth), inherited, on_caches && depth == 0 ? &runtime->caches : nullptr});
    if (stage.partition.has_later) stage.weights = std::make_unique<WeightCache>(stage.model, inherited);
    stage.results.resize(stage.partition.results.size());
    stage.unshared_bytes = stage.schedule->packed_weights.allocated();
    for (const Tensor& constant : stage.schedule->weights_in_place) {
      if (!inherited || !inherited->OwnerOf({&constant, 1})) stage.unshared_bytes += constant.byte_size();
    }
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
    // The passes have seen these nodes with the stage before, and shapes that depend on data may differ on
    // every run. Only a plan for one shape can afford to run them again on the branch that is taken.
    const bool simplified = !NeedsStaticPasses(next.model) && (basis || !HasBranch(next.model));
    Compile(next, depth, simplified, stage.weights.get(), start_ms);
    known.splice(known.begin(), fresh);
    return next;
  }

  // The first stage, and those that the last run went on to.
  std::vector<const Stage*> Path() const {
    std::vector<const Stage*> path = {&first};
    while (!path.back()->successors.empty()) path.push_back(&path.back()->successors.front());
    return path;
  }

  std::shared_ptr<Runtime> runtime;
  std::shared_ptr<PlanBasis> basis;  // Null outside a session.
  bool on_caches = false;
  std::vector<OpenAxis> open_axes;
  int source_nodes = 0;
  int64_t original_nodes = 0;
  Stage first;
  std::vector<const Datum*> arguments;
};

Plan::Plan(const Model& model, std::span<const Datum> inputs, PlanOptions options)
    : state_(std::make_unique<State>()) {
  state_->runtime = std::make_shared<Runtime>(std::move(options));
  state_->CompileFirst(model, inputs);
}

Plan::Plan(std::shared_ptr<Runtime> runtime, std::shared_ptr<PlanBasis> basis, std::span<const Datum> inputs,
           bool on_caches)
    : state_(std::make_unique<State>()) {
  state_->runtime = std::move(runtime);
  state_->basis = std::move(basis);
  state_->on_caches = on_caches;
  state_->CompileFirst(state_->basis->model, inputs);
}

Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

bool Plan::Accepts(std::span<const Datum> inputs) const {
  return std::ranges::equal(state_->first.assumptions, inputs, &Assumption::HoldsFor, {},
                            [](const Datum& input) { return &input; }) &&
         (state_->open_axes.empty() ||
          (state_->OpenAxesFor(inputs) == state_->open_axes && state_->basis->HoldsFor(inputs)));
}

int64_t Plan::UnsharedBytes() const { return state_->first.UnsharedBytes(); }

void Plan::Execute(std::span<const Datum> inputs, std::vector<double>* step_ms) {
  Stage* stage = &state_->first;
  Require(inputs.size() == state_->arguments.size(), "the number of inputs is not the planned one");
  for (size_t i = 0; i < inputs.size(); ++i) state_->arguments[i] = &inputs[i];
  std::span<const Datum* const> arguments = state_->arguments;
  Require(Accepts(inputs), "the inputs do not have the planned types and shapes");
  if (step_ms) step_ms->clear();
  for (int depth = 1;; ++depth) {
    stage->schedule->Run(arguments, *state_->runtime->pool, step_ms);
    std::ranges::transform(stage->schedule->results, stage->results.begin(), &Slot::datum);
    if (!stage->partition.has_later) return;
    arguments = stage->results;
    stage = &state_->SuccessorOf(*stage, depth);
  }
}

std::vector<Datum> Plan::Run(std::span<const Datum> inputs) {
  Execute(inputs, state_->runtime->step_ms);
  const Stage* last = &state_->first;
  while (last->partition.has_later) last = &last->successors.front();
  std::vector<Datum> outputs;
  outputs.reserve(last->results.size());
  for (Slot* result : last->schedule->results)
    outputs.push_back(result->is_handed_over ? std::exchange(result->own, {}) : Owned(*result->datum));
  return outputs;
}

uint64_t Plan::KernelsHash() const {
  uint64_t hash = 0;
  for (const Stage* stage : state_->Path()) {
    for (const Step& step : stage->schedule->steps)
      hash = hash * 31 + std::hash<std::string>()(step.info.kernel);
  }
  return hash;
}

std::vector<StepInfo> Plan::steps() const {
  std::vector<StepInfo> steps;
  for (const Stage* stage : state_->Path()) {
    for (const Step& step : stage->schedule->steps) {
      steps.push_back(step.info);
      if (step.inner) step.inner->AppendTo(steps);
    }
  }
  if (!state_->basis) return steps;
  for (StepInfo& step : steps) step.origins = state_->basis->SourceNodes(step.origins);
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
    total.arena_bytes += schedule.arena_size.bytes;
    total.live_bytes += schedule.arena_size.live_bytes;
    total.weight_bytes += schedule.packed_bytes;
    for (const Tensor& weight : schedule.weights_in_place) total.weight_bytes += weight.byte_size();
    for (const auto& nested : schedule.nested) nested->AddMemoryTo(total);
  }
  if (state_->basis) total.dead_nodes_eliminated += state_->basis->removed_nodes;
  for (const StepInfo& step : steps()) {
    total.execution_steps += 1;
    total.fusions_applied += step.fused();
    total.reference_steps += IsReferenceKernel(step.kernel);
    total.flops += step.flops;
  }
  return total;
}

const PlanOptions& Plan::options() const { return state_->runtime->options; }

}  // namespace graphweld
