// Which types are written into a model, and how.
#pragma once

#include <string>

#include "graph/graph.h"

namespace onnx {
class ValueInfoProto;
}

namespace graphweld {

// `extras` may hold the type as it was stored. That supplies what a Type cannot express: maps, denotations,
// and the spelling of unknown dimensions.
void WriteValueInfo(const std::string& name, const Type& type, const std::string& extras,
                    onnx::ValueInfoProto& info);

// The declaration, with its gaps filled and its errors corrected by what was inferred.
Type OutputType(const Type& declared, const Type& inferred);

// `type` without the sizes that ONNX's inference, which gives `viewed`, would reject.
Type WithoutContradictions(Type type, const Type& viewed);

// What is worth stating about a node's output; kUnknown when nothing is.
Type IntermediateType(const Value& value);

}  // namespace graphweld
