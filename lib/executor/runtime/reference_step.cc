#include "executor/runtime/reference_step.h"

#include <algorithm>
#include <cstring>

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

StepBody ReferenceStep(const Model& model, const Node& node, std::vector<Place> operands,
                       std::vector<Place> results) {
  // A result may share an operand's bytes, and one in a slot outlives the operand's place in the arena.
  const bool may_be_kept = std::ranges::any_of(results, &Place::slot);
  return [&model, &node, operands = std::move(operands), results = std::move(results),
          may_be_kept](ThreadPool&) {
    std::vector<Datum> inputs;
    inputs.reserve(node.inputs.size());
    auto next = operands.begin();
    for (const Value* input : node.inputs) inputs.push_back(input ? Load(*next++, may_be_kept) : Datum());
    const auto capture = [&](const Value& value) {
      const auto found = std::ranges::find(operands, &value, &Place::value);
      Ensure(found != operands.end(), "a capture without a place");
      return Load(*found, may_be_kept);
    };
    std::vector<Datum> outputs = EvaluateNode(model, node, inputs, capture);
    for (size_t i = 0; i < results.size(); ++i) Store(std::move(outputs[i]), results[i]);
  };
}

}  // namespace graphweld
