#include "executor/session.h"

#include <algorithm>
#include <utility>

#include "executor/prepare/plan_basis.h"
#include "executor/prepare/typical_inputs.h"
#include "executor/runtime/runtime.h"

namespace graphweld {
namespace {

// Each has packed weights of its own. Few callers change the inputs' ranks, or which defaults they override.
constexpr size_t kMostSignatures = 4;
// A plan takes about 2 KiB for each node.
constexpr int kNodesInAllPlans = 1 << 15, kFewestPlans = 32;

std::vector<int> SignatureOf(std::span<const Datum> inputs) {
  std::vector<int> signature;
  for (const Datum& input : inputs) {
    signature.push_back(input.is_sequence ? -1 : static_cast<int>(input.tensor.type()));
    signature.push_back(input.tensor.rank());
  }
  return signature;
}

bool HasOpenDimensions(const Model& model) {
  return std::ranges::any_of(model.graph().inputs, [](const Value* input) {
    return input->declared.is_tensor() && !input->declared.StaticDims();
  });
}

}  // namespace

Session::Session(const Model& model, PlanOptions options, SessionLimits limits)
    : limits_(limits),
      runtime_(std::make_shared<Runtime>(std::move(options))),
      source_(std::make_shared<PlanBasis>(model.Clone())) {
  for (const CacheLink& link : FindCacheLinks(model)) runtime_->caches.emplace_back(link);
}

Session::Session(const Model& model, const Session& host, SessionLimits limits)
    : limits_(limits), runtime_(host.runtime_), source_(std::make_shared<PlanBasis>(model.Clone())) {}

Session::Session(std::shared_ptr<PlanBasis> basis, std::shared_ptr<Runtime> runtime)
    : runtime_(std::move(runtime)), source_(std::move(basis)) {}

std::shared_ptr<PlanBasis> Session::BasisFor(std::span<const Datum> inputs) {
  if (source_->simplified || !HasOpenDimensions(source_->model)) return source_;
  std::vector<int> signature = SignatureOf(inputs);
  auto found = simplified_.find(signature);
  if (found == simplified_.end()) {
    std::shared_ptr<PlanBasis> basis = PlanBasis::Simplified(source_->model, inputs, options().level);
    if (simplified_.size() == kMostSignatures) {
      plans_.clear();
      counted_bytes_ = 0;
      simplified_.clear();
    }
    found = simplified_.emplace(std::move(signature), std::move(basis)).first;
  }
  return found->second->HoldsFor(inputs) ? found->second : source_;
}

void Session::PlanAhead() {
  try {
    for (const int64_t length : TypicalLengths(source_->model)) {
      const std::optional<std::vector<Datum>> inputs = TypicalInputs(source_->model, length);
      if (!inputs || plans_built_ > std::ssize(plans_)) return;  // A further plan would only displace one.
      PlanFor(*inputs);
    }
  } catch (const Error&) {
    return;  // If it was not the guess that was wrong, a run reports it.
  }
}

Plan& Session::PlanFor(std::span<const Datum> inputs, bool on_caches) {
  // The latest plan has run since it was counted, and a run adds stages and nested plans.
  const auto count_latest = [&] {
    const int64_t bytes = plans_.front().plan.UnsharedBytes();
    counted_bytes_ += bytes - std::exchange(plans_.front().bytes, bytes);
  };
  if (!plans_.empty()) count_latest();
  const auto found = std::ranges::find_if(
      plans_, [&](const KeptPlan& kept) { return kept.on_caches == on_caches && kept.plan.Accepts(inputs); });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
  } else {
    const std::shared_ptr<PlanBasis> basis = BasisFor(inputs);
    Plan plan(runtime_, basis, inputs, on_caches);
    plans_that_fit_ =
        std::min(limits_.plans, std::max(kNodesInAllPlans / basis->model.node_count(), kFewestPlans));
    plans_.push_front({std::move(plan), on_caches});
    ++plans_built_;
    count_latest();
  }
  while (plans_.size() > 1 && (std::ssize(plans_) > plans_that_fit_ || counted_bytes_ > limits_.plan_bytes)) {
    counted_bytes_ -= plans_.back().bytes;
    plans_.pop_back();
  }
  return plans_.front().plan;
}

std::vector<Datum> Session::Decode(std::span<const Datum> inputs) {
  const std::vector<Value*>& declared = source_->model.graph().inputs;
  Require(inputs.size() == declared.size(), "the model has ", declared.size(), " inputs, not ",
          inputs.size());
  std::vector<Datum> arguments(inputs.begin(), inputs.end());
  for (GrowingCache& cache : runtime_->caches) {
    Datum& argument = arguments[cache.link().input];
    if (argument) cache.Assign(argument.tensor);
    Require(cache.started(), "the input ", declared[cache.link().input]->name,
            " has no value, and no cache to go on from");
    argument = cache.Placeholder();
  }
  std::vector<Datum> outputs;
  try {
    outputs = PlanFor(arguments, true).Run(arguments);
  } catch (...) {
    // The regions of some layers may have appended already.
    for (GrowingCache& cache : runtime_->caches)
      cache.SetLength(arguments[cache.link().input].tensor.dims()[cache.link().axis]);
    throw;
  }
  // A plan cannot append in place to an empty cache, nor in a later stage.
  for (GrowingCache& cache : runtime_->caches) {
    if (const Datum present = std::exchange(outputs[cache.link().output], {})) cache.Assign(present.tensor);
  }
  return outputs;
}

std::vector<int> Session::CacheInputs() const {
  std::vector<int> inputs;
  for (const GrowingCache& cache : runtime_->caches) inputs.push_back(cache.link().input);
  return inputs;
}

Tensor Session::CacheContents(int input) const {
  const auto found = std::ranges::find(runtime_->caches, input,
                                       [](const GrowingCache& cache) { return cache.link().input; });
  Require(found != runtime_->caches.end() && found->started(), "the session holds no cache for input ",
          input);
  return found->Contents();
}

std::vector<CacheState> Session::Caches() const {
  std::vector<CacheState> states;
  for (const GrowingCache& cache : runtime_->caches) {
    const CacheLink& link = cache.link();
    states.push_back({link.input, link.output, link.axis, cache.length(), cache.storage()});
  }
  return states;
}

int64_t Session::PlanBytes() const {
  int64_t bytes = 0;
  for (const KeptPlan& kept : plans_) bytes += kept.plan.UnsharedBytes();
  return bytes;
}

SessionStatistics Session::statistics() const {
  int64_t shared = source_->weights.bytes();
  for (const auto& [signature, basis] : simplified_) shared += basis->weights.bytes();
  int64_t arena = 0;
  for (const KeptPlan& kept : plans_) arena = std::max(arena, kept.plan.statistics().arena_bytes);
  return {plans_built_, std::ssize(plans_), shared, PlanBytes(), arena};
}

const PlanOptions& Session::options() const { return runtime_->options; }

}  // namespace graphweld
