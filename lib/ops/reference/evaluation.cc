// The Evaluation of ops/schema/definition.h.
#include "ops/infer/inference.h"
#include "ops/schema/definition.h"
#include "support/error.h"

namespace graphweld {
namespace {

Type SequenceType(const std::vector<Tensor>& tensors) {
  return {.kind = TypeKind::kSequence,
          .element = tensors.empty() ? ElementType::kUnknown : tensors[0].type()};
}

}  // namespace

const Datum& Evaluation::datum(int index) const {
  static const Datum nothing;
  return index >= 0 && index < std::ssize(inputs_) ? inputs_[index] : nothing;
}

const Tensor& Evaluation::input(int index) const {
  const Tensor& tensor = datum(index).tensor;
  Require(static_cast<bool>(tensor), node().op, " needs a tensor as its input ", index);
  return tensor;
}

void Evaluation::Set(int index, Datum value) {
  if (HasOutput(index)) outputs_[index] = std::move(value);
}

std::vector<Datum> Evaluation::Run(const Graph& body, std::span<const Datum> arguments) const {
  return run_subgraph_(body, arguments);
}

std::vector<Type> Evaluation::InferredTypes() const {
  // A stand-in for the node whose inputs are constants. It belongs to no model, and is in no list of uses.
  Node probe{.op = node().op,
             .domain = node().domain,
             .opset = opset(),
             .resolution = node().resolution,
             .outputs = node().outputs,
             .attributes = node().attributes};
  std::vector<Value> operands(input_count());
  for (int i = 0; i < input_count(); ++i) {
    const Datum& operand = datum(i);
    if (operand)
      operands[i].type = operand.is_sequence ? SequenceType(operand.sequence) : Type::Of(operand.tensor);
    operands[i].constant = operand.tensor;
    probe.inputs.push_back(operand ? &operands[i] : nullptr);
  }
  return OutputTypes(probe);
}

Dims Evaluation::InferredDims(int output) const {
  const std::optional<Dims> dims = InferredTypes().at(output).StaticDims();
  Require(dims.has_value(), "the operands of ", node().op, " give its result no shape");
  return *dims;
}

}  // namespace graphweld
