// The family of com.microsoft's operators on blocked weights, and their schemas.
#include "ops/blocked/family.h"

#include <onnx/defs/schema.h>

#include "ops/blocked/gather_block_quantized.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/blocked/standard_forms.h"
#include "ops/nn/matrix.h"
#include "ops/nn/operands.h"

namespace graphweld {
namespace {

using onnx::AttributeProto, onnx::OpSchema;

// ONNX's shared library does not export the overloads of Attr that take a default.
OpSchema::Attribute IntWithDefault(const std::string& name, int64_t value) {
  AttributeProto proto;
  proto.set_name(name);
  proto.set_type(AttributeProto::INT);
  proto.set_i(value);
  return {name, "", proto};
}

void DeclareMatMulNBits(OpSchema& schema) {
  schema.Attr("K", "", AttributeProto::INT)
      .Attr("N", "", AttributeProto::INT)
      .Attr("block_size", "", AttributeProto::INT)
      .Attr(IntWithDefault("bits", 4))
      .Attr(IntWithDefault("accuracy_level", 0))
      .Attr(IntWithDefault("weight_prepacked", 0))
      .Input(0, "A", "", "T1")
      .Input(1, "B", "", "T2")
      .Input(2, "scales", "", "T1")
      .Input(3, "zero_points", "", "T3", OpSchema::Optional)
      .Input(4, "g_idx", "", "T4", OpSchema::Optional)
      .Input(5, "bias", "", "T1", OpSchema::Optional)
      .Output(0, "Y", "", "T1")
      .TypeConstraint("T1", {"tensor(float)", "tensor(float16)", "tensor(bfloat16)"}, "")
      .TypeConstraint("T2", {"tensor(uint8)"}, "")
      .TypeConstraint("T3", {"tensor(uint8)", "tensor(float)", "tensor(float16)", "tensor(bfloat16)"}, "")
      .TypeConstraint("T4", {"tensor(int32)"}, "");
}

void DeclareGatherBlockQuantized(OpSchema& schema) {
  schema.Attr(IntWithDefault("gather_axis", 0))
      .Attr(IntWithDefault("quantize_axis", 1))
      .Attr(IntWithDefault("block_size", 128))
      .Attr(IntWithDefault("bits", 4))
      .Input(0, "data", "", "T1")
      .Input(1, "indices", "", "Tind")
      .Input(2, "scales", "", "T2")
      .Input(3, "zero_points", "", "T1", OpSchema::Optional)
      .Output(0, "output", "", "T2")
      .TypeConstraint(
          "T1",
          {"tensor(int4)", "tensor(uint4)", "tensor(uint8)", "tensor(float8e4m3fn)", "tensor(float8e4m3fnuz)",
           "tensor(float8e5m2)", "tensor(float8e5m2fnuz)", "tensor(float4e2m1)"},
          "")
      .TypeConstraint("T2", {"tensor(float)", "tensor(float16)", "tensor(bfloat16)"}, "")
      .TypeConstraint("Tind", {"tensor(int32)", "tensor(int64)"}, "");
}

constexpr Operator kBlockedOperators[] = {
    {.name = "GatherBlockQuantized",
     .traits = kQuantization,
     .infer = InferGatherBlockQuantized,
     .evaluate = EvaluateGatherBlockQuantized,
     .flops = FlopsPerElement<2>,
     .domain = "com.microsoft",
     .declare = DeclareGatherBlockQuantized,
     .expand = ExpandGatherBlockQuantized},
    {.name = "MatMulNBits",
     .traits = kQuantization,
     .infer = InferMatMulNBits,
     .evaluate = EvaluateMatMulNBits,
     .flops = MatMulFlops,
     .domain = "com.microsoft",
     .declare = DeclareMatMulNBits,
     .expand = ExpandMatMulNBits},
};

}  // namespace

OperatorFamily BlockedOperators() { return kBlockedOperators; }

}  // namespace graphweld
