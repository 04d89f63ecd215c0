// Tensors, types and attributes, from and to their ONNX messages. Reading throws kInput on a malformed one.
#pragma once

#include <string>

#include "graph/graph.h"

namespace onnx {
class AttributeProto;
class TensorProto;
class TypeProto;
}  // namespace onnx

namespace graphweld {

// The checked element type and dimensions of a tensor, whose data may lie elsewhere.
struct TensorHeader {
  ElementType type;
  Dims dims;
};
TensorHeader HeaderOf(const onnx::TensorProto& proto);
// Throws unless `bytes` is the size of the tensor's data.
void RequireByteSize(const onnx::TensorProto& proto, int64_t bytes);

// Copies the data out of whichever field holds it.
Tensor TensorFromProto(const onnx::TensorProto& proto);
// Sets the type, the dimensions and the data, as raw_data unless it is strings.
void TensorToProto(const Tensor& tensor, onnx::TensorProto& proto);
// Its two halves, and the data in the repeated field of its type (float_data, int32_data, ...) instead.
void SetHeader(ElementType type, const Dims& dims, onnx::TensorProto& proto);
void SetRawData(const Tensor& tensor, onnx::TensorProto& proto);
void SetTypedData(const Tensor& tensor, onnx::TensorProto& proto);
void ClearData(onnx::TensorProto& proto);

// A named dimension is a symbol. One that is negative, or has no name or a placeholder such as "?", is a
// fresh unknown.
Type TypeFromProto(const onnx::TypeProto& proto);
// A dimension that is no constant is named by its expression, unless that has an unknown. Writes nothing for
// kUnknown and kOther.
void TypeToProto(const Type& type, onnx::TypeProto& proto);

// A subgraph needs its model (see proto/import.h and proto/export.h): here it is read as opaque, and written
// as an empty graph.
Attribute AttributeFromProto(const onnx::AttributeProto& proto);
void AttributeToProto(const Attribute& attribute, onnx::AttributeProto& proto);

}  // namespace graphweld
