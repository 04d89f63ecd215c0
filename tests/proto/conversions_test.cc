#include "proto/conversions.h"

#include <doctest/doctest.h>
#include <onnx/onnx_pb.h>

#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("every element type survives raw_data and its own field") {
  for (int number = 1; ElementTypeFromNumber(number); ++number) {
    const ElementType type = *ElementTypeFromNumber(number);
    if (type == ElementType::kString) continue;
    INFO(std::string(NameOf(type)));
    Tensor tensor(type, {2, 4});
    unsigned state = number;
    for (std::byte& byte : tensor.mutable_bytes()) {
      state = state * 37 + 11;
      byte = std::byte(type == ElementType::kBool ? state % 2 : state);
    }
    onnx::TensorProto proto;
    TensorToProto(tensor, proto);
    CHECK(TensorFromProto(proto) == tensor);
    SetTypedData(tensor, proto);
    CHECK(proto.raw_data().empty());
    CHECK(TensorFromProto(proto) == tensor);
    proto.set_dims(0, 3);
    CHECK_THROWS_AS(TensorFromProto(proto), Error);
  }
}

TEST_CASE("dimensions of one name are equal, and placeholders are not") {
  onnx::TypeProto proto;
  proto.mutable_tensor_type()->set_elem_type(onnx::TensorProto::FLOAT);
  auto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const char* name : {"n", "n", "?", "?"}) shape.add_dim()->set_dim_param(name);
  shape.add_dim()->set_dim_value(-1);
  const Type type = TypeFromProto(proto);
  CHECK(type.dim(0) == type.dim(1));
  CHECK(type.dim(0).Range().low == 0);
  CHECK(type.dim(2) != type.dim(3));
  CHECK(type.dim(4).HasUnknown());
}

}  // namespace
}  // namespace graphweld
