// ONNX's schemas, built one at a time. ONNX's own registry builds all six hundred on first use, which takes a
// fifth of the time of optimizing a small model.
#pragma once

#include <string_view>

namespace onnx {
class OpSchema;
}

namespace graphweld {

// What ONNX's registry has for the operator at `opset`, or null. The result lives as long as the process.
const onnx::OpSchema* OnnxSchema(std::string_view op, int opset, std::string_view domain);

}  // namespace graphweld
