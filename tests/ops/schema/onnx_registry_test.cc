#include "ops/schema/onnx_registry.h"

#include <doctest/doctest.h>
#include <onnx/defs/schema.h>

#include "graph/graph.h"

namespace graphweld {
namespace {

TEST_CASE("a schema built alone is the registry's, for every operator and opset") {
  for (const onnx::OpSchema& newest : onnx::OpSchemaRegistry::get_all_schemas()) {
    for (int opset = 0; opset <= kLastOpset + 2; ++opset) {
      INFO(newest.Name(), " at opset ", opset);
      const onnx::OpSchema* expected = onnx::OpSchemaRegistry::Schema(newest.Name(), opset, newest.domain());
      const onnx::OpSchema* actual = OnnxSchema(newest.Name(), opset, newest.domain());
      REQUIRE((actual == nullptr) == (expected == nullptr));
      if (!expected) continue;
      CHECK(actual->Name() == expected->Name());
      CHECK(actual->since_version() == expected->since_version());
      CHECK(actual->min_input() == expected->min_input());
      CHECK(actual->max_output() == expected->max_output());
      CHECK(actual->function_opset_versions() == expected->function_opset_versions());
    }
  }
}

TEST_CASE("an unknown operator has no schema") {
  CHECK(OnnxSchema("Relux", kLastOpset, "") == nullptr);
  CHECK(OnnxSchema("Relu", kLastOpset, "com.example") == nullptr);
}

}  // namespace
}  // namespace graphweld
