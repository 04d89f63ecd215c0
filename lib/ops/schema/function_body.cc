#include "ops/schema/function_body.h"

#include <onnx/defs/schema.h>

#include <exception>
#include <vector>

#include "ops/schema/definition.h"
#include "ops/schema/schema.h"
#include "proto/conversions.h"
#include "proto/import.h"
#include "support/error.h"

namespace graphweld {
namespace {

bool BuildForOperands(const Schema& schema, const Node& node, std::span<const Datum> inputs,
                      onnx::FunctionProto& body) {
  onnx::NodeProto call;
  call.set_op_type(node.op);
  std::vector<onnx::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.add_input(inputs[i] ? StrCat("input", i) : "");
    const Tensor& tensor = inputs[i].tensor;
    if (tensor) TypeToProto(Type::OfTensor(tensor.type(), ToShape(tensor.dims())), types[i]);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i)
    call.add_output(node.outputs[i] ? StrCat("output", i) : "");
  while (call.output_size() > 0 && call.output().rbegin()->empty()) call.mutable_output()->RemoveLast();
  while (call.input_size() > 0 && call.input().rbegin()->empty()) call.mutable_input()->RemoveLast();
  for (const Attribute& attribute : node.attributes) AttributeToProto(attribute, *call.add_attribute());
  try {
    return schema.onnx->BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), body,
                                                      node.opset);
  } catch (const std::exception& error) {
    Fail(ErrorKind::kInput, error.what());
  }
}

}  // namespace

bool HasFunctionBody(const Node& node) {
  const Schema* schema = IsUnderstood(node) ? SchemaOf(node) : nullptr;
  return schema && (schema->onnx->HasFunction() || schema->onnx->HasContextDependentFunction());
}

Function FunctionBodyOf(const Node& node, std::span<const Datum> inputs, Model& scratch) {
  if (!HasFunctionBody(node)) Fail(ErrorKind::kUnsupported, "it has no kernel");
  const Schema& schema = *SchemaOf(node);
  onnx::FunctionProto body;
  if (const onnx::FunctionProto* fixed = schema.onnx->GetFunction(node.opset)) {
    body = *fixed;
  } else if (!BuildForOperands(schema, node, inputs, body)) {
    Fail(ErrorKind::kUnsupported, "it has no kernel for these operands");
  }
  // A body lists the optional outputs that it was built without.
  int outputs = static_cast<int>(node.outputs.size());
  while (outputs > 0 && !node.outputs[outputs - 1]) --outputs;
  while (body.output_size() > outputs) body.mutable_output()->RemoveLast();
  scratch.opsets = {{"", node.opset}};
  Function function = ImportFunction(body, scratch);
  function.attribute_defaults = schema.defaults;
  return function;
}

}  // namespace graphweld
