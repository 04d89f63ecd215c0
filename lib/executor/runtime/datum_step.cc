#include "executor/runtime/datum_step.h"

#include <algorithm>
#include <cstring>

#include "executor/prepare/partition.h"
#include "ops/reference/interpreter.h"
#include "support/error.h"

namespace graphweld {
namespace {

Datum Load(const Place& place, bool may_be_kept) {
  if (place.value->is_constant()) return place.value->constant;
  if (place.slot) return *place.slot->datum;
  return may_be_kept ? Owned(Borrowed(place.view)) : Borrowed(place.view);
}

void Store(Datum datum, const Place& place) {
  if (place.slot) {
    place.slot->own = std::move(datum);
    return;
  }
  if (!place.view) return;
  const Tensor& tensor = datum.tensor;
  Require(tensor.type() == place.view.type && tensor.dims() == place.view.dims, "its result is ",
          NameOf(tensor.type()), ListText(tensor.dims()), ", but the graph implies ", NameOf(place.view.type),
          ListText(place.view.dims));
  if (tensor.size() == 0) return;
  std::memcpy(place.view.buffer->base + place.view.offset * SizeOf(tensor.type()), tensor.bytes().data(),
              tensor.byte_size());
}

}  // namespace

std::vector<Datum> InputsAmong(const Node& node, std::span<const Datum> operands) {
  std::vector<Datum> inputs;
  inputs.reserve(node.inputs.size());
  auto next = operands.begin();
  for (const Value* input : node.inputs) inputs.push_back(input ? *next++ : Datum());
  return inputs;
}

DatumKernel ReferenceKernel(const Model& model, const Node& node) {
  return {StrCat(kReferencePrefix, node.op),
          [&model, &node, values = OperandsOf(node)](std::span<const Datum> operands, ThreadPool&) {
            const auto capture = [&](const Value& value) {
              const auto found = std::ranges::find(values, &value);
              Ensure(found != values.end(), "a capture without a place");
              return operands[found - values.begin()];
            };
            return EvaluateNode(model, node, InputsAmong(node, operands), capture);
          }};
}

StepBody DatumStep(const DatumKernel& kernel, std::vector<Place> operands, std::vector<Place> results) {
  // A result that shares an operand's bytes, and is in a slot, outlives the operand's place in the arena.
  const bool may_be_kept = !kernel.makes_copies && std::ranges::any_of(results, &Place::slot);
  return [evaluate = kernel.evaluate, operands = std::move(operands), results = std::move(results),
          may_be_kept](ThreadPool& pool) {
    std::vector<Datum> data;
    data.reserve(operands.size());
    for (const Place& operand : operands) data.push_back(Load(operand, may_be_kept));
    std::vector<Datum> outputs = evaluate(data, pool);
    for (size_t i = 0; i < results.size(); ++i) Store(std::move(outputs[i]), results[i]);
  };
}

}  // namespace graphweld
