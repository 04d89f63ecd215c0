#include "verify/real_values.h"

#include <algorithm>

#include "ops/reference/interpreter.h"
#include "support/error.h"
#include "verify/extremes.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

constexpr int64_t kStandInSize = 3;  // Of a dimension that nothing decides.
constexpr int64_t kMostKeptBytes = int64_t{256} << 20;
// A model that keeps refusing its inputs would otherwise be run up to the same node for every question.
constexpr int kMostFailures = 32;

}  // namespace

RealValues::RealValues(const Model& model, Inputs inputs, PlanOptions options, int64_t memory_budget)
    : model_(model), options_(std::move(options)), memory_budget_(memory_budget) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value& input = *model.graph().inputs[i];
    const Datum& datum = inputs_[&input] = inputs[i] ? inputs[i] : Datum(input.default_value);
    if (input.type.rank() != datum.tensor.rank()) continue;
    for (int axis = 0; axis < input.type.rank(); ++axis) {
      if (!input.type.dim(axis).is_constant()) sizes_[input.type.dim(axis)] = datum.tensor.dims()[axis];
    }
  }
}

Inputs RealValues::Of(std::span<const Value* const> values, const GraphState& state) {
  if (computed_bytes_ > std::min(kMostKeptBytes, memory_budget_ / 4)) {
    computed_.clear();
    computed_bytes_ = 0;
  }
  std::vector<const Value*> missing;
  std::ranges::copy_if(values, std::back_inserter(missing),
                       [&](const Value* value) { return CanCompute(*value); });
  if (!missing.empty()) Compute(missing, state);
  Inputs data;
  for (const Value* value : values) data.push_back(Known(*value));
  return data;
}

void RealValues::Forget(const Value& value) { computed_.erase(&value); }

void RealValues::Share(const Value& from, const Value& to) {
  if (const auto known = computed_.find(&from); known != computed_.end() && to.producer) {
    const Datum datum = known->second;
    computed_[&to] = datum;
  }
}

bool RealValues::CanCompute(const Value& value) const {
  return value.producer && !computed_.contains(&value) && MissingKernel(model_, *value.producer).empty();
}

Datum RealValues::Known(const Value& value) {
  if (const auto input = inputs_.find(&value); input != inputs_.end()) return input->second;
  if (!computed_.contains(&value)) Keep(value, StandIn(value));
  return computed_[&value];
}

Tensor RealValues::StandIn(const Value& value) {
  const Type& type = value.type;
  // Zeros are valid as indices and as a loop's first iteration, but need not be what a node computes.
  const bool may_be_zeros = type.elements || !CanCompute(value);
  if (!type.is_tensor() || !type.shape || !IsPlain(type.element) || !(IsFloat(type.element) || may_be_zeros))
    Fail(ErrorKind::kUnsupported, "nothing can stand in for '", value.name, "'");
  const auto evaluate = [&](std::span<const Expr> expressions) {
    Dims numbers;
    for (const Expr& expression : expressions) {
      for (const Expr& variable : VariablesOf(expression))
        sizes_.try_emplace(variable, std::clamp(kStandInSize, variable.Range().low, variable.Range().high));
      numbers.push_back(ValueOf(expression, sizes_).value_or(0));
    }
    return numbers;
  };
  const Dims dims = evaluate(*type.shape);
  if (ByteSizeOf(type.element, dims) > memory_budget_ / 4)
    Fail(ErrorKind::kLimit, value.name, " is too large");
  if (type.elements) return Tensor::FromInts(type.element, dims, evaluate(*type.elements));
  if (!IsFloat(type.element)) return {type.element, dims};
  return FillPattern(ValuePatterns().front(), type.element, dims, value.id);
}

void RealValues::Compute(std::span<const Value* const> values, const GraphState& state) {
  if (failures_ >= kMostFailures) Fail(ErrorKind::kLimit, "the model does not run on these inputs");
  Model part;
  // Every later question is cut off from the inputs by the values that several nodes read, so those are kept.
  std::vector<const Value*> kept(values.begin(), values.end());
  Excerpt excerpt(model_, state, part, [&](const Value& value) {
    if (!CanCompute(value)) return true;
    if (value.uses.size() > 1) kept.push_back(&value);
    return false;
  });
  for (const Value* value : values) excerpt.Copy(*value);
  for (const Value* value : std::vector(kept)) excerpt.AddOutput(*value);
  Inputs operands;
  for (const Value* cut : excerpt.cuts()) operands.push_back(Known(*cut));
  BindShapes(part, operands);
  if (BytesToRun(part) > static_cast<double>(memory_budget_)) return;
  try {
    std::vector<Datum> results = Plan(part, operands, options_).Run(operands);
    for (size_t i = 0; i < results.size(); ++i) Keep(*kept[i], std::move(results[i]));
  } catch (const Error& error) {
    // Nodes in a branch that these inputs do not take may well refuse them.
    const bool in_branch =
        std::ranges::any_of(values, [](const Value* value) { return value->graph->owner; });
    failures_ += error.kind() == ErrorKind::kLimit ? kMostFailures : !in_branch;
    throw;
  }
}

void RealValues::Keep(const Value& value, Datum datum) {
  computed_bytes_ += datum.tensor.byte_size();
  computed_[&value] = std::move(datum);
}

}  // namespace graphweld
