#include "ops/schema/onnx_registry.h"

#include <onnx/defs/schema.h>

#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace onnx {
#define GRAPHWELD_SCHEMA(opset, op)                           \
  class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, opset, op); \
  template <>                                                 \
  OpSchema GetOpSchema<ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, opset, op)>();
#include "onnx_schema_list.inc"
#undef GRAPHWELD_SCHEMA
}  // namespace onnx

namespace graphweld {
namespace {

struct SchemaMaker {
  std::string_view op;
  int since_opset;
  onnx::OpSchema (*make)();
};

constexpr SchemaMaker kSchemaMakers[] = {
#define GRAPHWELD_SCHEMA(opset, op) \
  {#op, opset, onnx::GetOpSchema<onnx::ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(Onnx, opset, op)>},
#include "onnx_schema_list.inc"
#undef GRAPHWELD_SCHEMA
};

const SchemaMaker* NewestMaker(std::string_view op, int opset) {
  const SchemaMaker* newest = nullptr;
  for (const SchemaMaker& maker : kSchemaMakers) {
    if (maker.op != op || maker.since_opset > opset) continue;
    if (!newest || maker.since_opset > newest->since_opset) newest = &maker;
  }
  return newest;
}

}  // namespace

const onnx::OpSchema* OnnxSchema(std::string_view op, int opset, std::string_view domain) {
  if (!domain.empty()) return onnx::OpSchemaRegistry::Schema(std::string(op), opset, std::string(domain));
  const SchemaMaker* maker = NewestMaker(op, opset);
  if (!maker) return nullptr;
  static std::mutex mutex;
  static std::map<const SchemaMaker*, onnx::OpSchema> built;
  const std::lock_guard lock(mutex);
  if (const auto found = built.find(maker); found != built.end()) return &found->second;
  onnx::OpSchema schema = maker->make();
  schema.Finalize();
  return &built.emplace(maker, std::move(schema)).first->second;
}

}  // namespace graphweld
