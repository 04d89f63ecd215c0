// Numbers, tensors and types in a JSON graph. Each Write takes apart the message that it is given.
#pragma once

#include "formats/json_graph/fields.h"

namespace onnx {
class TensorProto;
class ValueInfoProto;
}  // namespace onnx

namespace graphweld::json_graph {

// Besides numbers: "NaN", "Infinity" and "-Infinity".
float ReadFloat(const Json& json);
// The fewest digits that read back as the same float; never spelt as an integer.
Json WriteFloat(float number);

void ReadTensor(const Json& json, onnx::TensorProto& tensor);
Json WriteTensor(onnx::TensorProto& tensor);

void ReadValueInfo(const Json& json, onnx::ValueInfoProto& info);
Json WriteValueInfo(onnx::ValueInfoProto& info);

}  // namespace graphweld::json_graph
