// Attributes in a JSON graph. A bare value has the type that the operator's schema gives it, or else the type
// that it looks like; any other attribute is an object with its "type".
#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <optional>

#include "formats/json_graph/fields.h"
#include "ops/schema/schema.h"

namespace graphweld::json_graph {

using Attributes = google::protobuf::RepeatedPtrField<onnx::AttributeProto>;

// `schema` may be null.
void ReadAttributes(const Json& object, const Schema* schema, Attributes& attributes,
                    const std::function<void(const Json&, onnx::GraphProto&)>& read_graph);
// Takes the attributes out, unless there are none or their names cannot be keys.
std::optional<Json> WriteAttributes(Attributes& attributes, const Schema* schema,
                                    const std::function<Json(onnx::GraphProto&)>& write_graph);

}  // namespace graphweld::json_graph
