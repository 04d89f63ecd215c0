#include "fuzz/graphs/damage.h"

#include <onnx/onnx_pb.h>

#include <cmath>
#include <limits>

#include "proto/conversions.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

int64_t AwkwardInteger(Random& random) {
  using Limits = std::numeric_limits<int64_t>;
  if (random.Chance(0.8)) return random.Int(-3, 6);
  return random.Pick({Limits::min(), Limits::max(), int64_t{1} << 62, int64_t{1} << 40, -(int64_t{1} << 40)});
}

double AwkwardReal(Random& random) {
  return random.Pick<double>({0, -1, 0.3, 2, 1e-30, 1e30, -1e30, HUGE_VAL, NAN});
}

void MutateTensor(Random& random, onnx::TensorProto& proto) {
  const Tensor old = TensorFromProto(proto);
  if (!IsPlain(old.type())) return;
  Dims dims = old.dims();
  if (const int64_t kind = random.Int(0, 5); kind == 0) {
    dims.insert(dims.begin() + random.Int(0, old.rank()), random.Int(0, 2));
  } else if (kind == 1 && !dims.empty()) {
    dims.erase(dims.begin() + random.Int(0, old.rank() - 1));
  } else if (kind == 2 && !dims.empty()) {
    dims[random.Int(0, old.rank() - 1)] = random.Int(0, 4);
  }
  Require(ByteSizeOf(old.type(), dims) <= 1 << 13, "too large");
  Tensor tensor(old.type(), dims);
  for (int64_t i = 0; i < tensor.size() && old.size() > 0; ++i)
    tensor.SetDouble(i, old.DoubleAt(i % old.size()));
  if (tensor.size() > 0 && dims == old.dims()) {
    const int64_t index = random.Int(0, tensor.size() - 1);
    IsFloat(old.type()) ? tensor.SetDouble(index, AwkwardReal(random))
                        : tensor.SetInt(index, AwkwardInteger(random));
  }
  ClearData(proto);
  proto.clear_dims();
  TensorToProto(tensor, proto);
}

void MutateAttribute(Random& random, onnx::AttributeProto& attribute) {
  if (attribute.has_i()) attribute.set_i(AwkwardInteger(random));
  if (attribute.has_f()) attribute.set_f(static_cast<float>(AwkwardReal(random)));
  if (attribute.has_t()) MutateTensor(random, *attribute.mutable_t());
  if (attribute.ints_size() == 0) return;
  if (random.Chance(0.7))
    return attribute.set_ints(static_cast<int>(random.Int(0, attribute.ints_size() - 1)),
                              AwkwardInteger(random));
  random.Chance() ? attribute.add_ints(AwkwardInteger(random)) : attribute.mutable_ints()->RemoveLast();
}

}  // namespace

void Damage(Random& random, onnx::GraphProto& graph) {
  const auto any = [&](auto* items) -> auto& {
    Require(!items->empty(), "nothing to change");
    return (*items)[static_cast<int>(random.Int(0, items->size() - 1))];
  };
  onnx::NodeProto& node = any(graph.mutable_node());
  if (const int64_t kind = random.Int(0, 9); kind < 4) {
    MutateTensor(random, any(graph.mutable_initializer()));
  } else if (kind < 8) {
    onnx::AttributeProto& attribute = any(node.mutable_attribute());
    attribute.has_g() ? Damage(random, *attribute.mutable_g()) : MutateAttribute(random, attribute);
  } else if (kind == 8) {
    any(node.mutable_input()) = random.Chance() ? "" : any(graph.mutable_initializer()).name();
  } else {
    // An initializer that is an input too is no constant any more.
    const onnx::TensorProto& tensor = any(graph.mutable_initializer());
    onnx::ValueInfoProto& input = *graph.add_input();
    input.set_name(tensor.name());
    Type type = Type::Of(TensorFromProto(tensor));
    for (Expr& dim : *type.shape) dim = random.Chance() ? dim : Expr::Unknown();
    TypeToProto(type, *input.mutable_type());
  }
}

}  // namespace graphweld::fuzz
