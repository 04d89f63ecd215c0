#include "ops/infer/implied_types.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <vector>

#include "ops/schema/definition.h"
#include "ops/schema/schema.h"

namespace graphweld {
namespace {

constexpr int kMaxConsultedReaders = 16;

// The type parameter, such as "T", of an input or output. Empty where each may have a type of its own.
std::string_view TypeParameter(const std::vector<onnx::OpSchema::FormalParameter>& formals, size_t index) {
  if (formals.empty()) return {};
  const auto& formal = formals[std::min(index, formals.size() - 1)];
  return formal.GetIsHomogeneous() ? std::string_view(formal.GetTypeStr()) : std::string_view();
}

}  // namespace

ElementType ElementTypeImpliedByReaders(const Value& value) {
  std::vector<const Value*> alike = {&value};
  int readers_left = kMaxConsultedReaders;
  for (size_t next = 0; next < alike.size(); ++next) {
    for (const Use& use : alike[next]->uses) {
      if (--readers_left < 0) return ElementType::kUnknown;
      const Node& reader = *use.node;
      const Schema* schema = IsUnderstood(reader) ? SchemaOf(reader) : nullptr;
      const std::string_view parameter = schema ? TypeParameter(schema->onnx->inputs(), use.index) : "";
      if (parameter.empty()) continue;
      for (size_t i = 0; i < reader.inputs.size(); ++i) {
        // The type of a computed operand may be left from an earlier inference, or not be there yet.
        const Value* other = reader.inputs[i];
        if (other && other->is_constant() && TypeParameter(schema->onnx->inputs(), i) == parameter)
          return other->type.element;
      }
      if (reader.output() && TypeParameter(schema->onnx->outputs(), 0) == parameter)
        alike.push_back(reader.output());
    }
  }
  return ElementType::kUnknown;
}

}  // namespace graphweld
