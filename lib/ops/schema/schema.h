// What operators' schemas say, in a form that spares its users ONNX's costly headers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace onnx {
class OpSchema;
}

namespace graphweld {

struct Schema {
  const onnx::OpSchema* onnx = nullptr;
  int since_opset = 0;
  bool deprecated = false;              // Read and run, but never written anew.
  std::vector<std::string> inputs;      // Formal names.
  std::vector<std::string> attributes;  // All names.
  std::vector<Attribute> defaults;
};

// Null when the operator does not exist at this opset.
const Schema* FindSchema(std::string_view op, int opset, std::string_view domain = "");
// The same for a node, without a search if the node is understood.
const Schema* SchemaOf(const Node& node);
// The lowest opset from `opset` up that has this default-domain operator, not deprecated; 0 if there is none.
int FirstOpsetWith(std::string_view op, int opset);

// Why the node breaks its schema: the number of inputs or outputs, a missing, unknown or mistyped attribute,
// or an operand's known element type. Empty when it does not, or has no schema.
std::string SchemaViolation(const Node& node);

// ONNX's own inference for a node without subgraphs. Unknown types where it has nothing to say. Throws
// kInput.
std::vector<Type> InferWithOnnx(const Node& node);

}  // namespace graphweld
