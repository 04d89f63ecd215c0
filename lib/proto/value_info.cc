#include "proto/value_info.h"

#include <onnx/onnx_pb.h>

#include "proto/conversions.h"
#include "support/error.h"

namespace graphweld {
namespace {

// A longer expression would tell a reader nothing.
constexpr size_t kMaxDimensionName = 80;

onnx::TensorShapeProto* ShapeIn(onnx::TypeProto& type) {
  if (type.has_optional_type()) return ShapeIn(*type.mutable_optional_type()->mutable_elem_type());
  if (type.has_sequence_type()) return ShapeIn(*type.mutable_sequence_type()->mutable_elem_type());
  return type.tensor_type().has_shape() ? type.mutable_tensor_type()->mutable_shape() : nullptr;
}

void RestoreSpelling(const onnx::TensorShapeProto& stored, const Type& stored_type,
                     onnx::TensorShapeProto& shape) {
  if (stored.dim_size() != shape.dim_size()) return;
  for (int axis = 0; axis < shape.dim_size(); ++axis) {
    auto& dim = *shape.mutable_dim(axis);
    if (!dim.has_dim_value() && !dim.has_dim_param() && stored_type.dim(axis).HasUnknown()) {
      dim = stored.dim(axis);
    } else if (stored.dim(axis).has_denotation()) {
      dim.set_denotation(stored.dim(axis).denotation());
    }
  }
}

void ForgetLongExpressions(Type& type) {
  if (!type.shape) return;
  for (Expr& dim : *type.shape) {
    const bool compound = !dim.is_constant() && dim.symbol().empty();
    if (compound && dim.ToString().size() > kMaxDimensionName) dim = Expr::Unknown();
  }
}

}  // namespace

void WriteValueInfo(const std::string& name, const Type& type, const std::string& extras,
                    onnx::ValueInfoProto& info) {
  Ensure(extras.empty() || info.MergeFromString(extras), "the type of ", name, " is malformed");
  info.set_name(name);
  if (type.kind == TypeKind::kUnknown || type.kind == TypeKind::kOther) return;
  if (!info.has_type()) return TypeToProto(type, *info.mutable_type());
  onnx::TypeProto stored = info.type();
  TypeToProto(type, *info.mutable_type());
  const Type stored_type = TypeFromProto(stored);
  if (stored_type.shape && type.shape) {
    RestoreSpelling(*ShapeIn(stored), stored_type, *ShapeIn(*info.mutable_type()));
  }
}

Type OutputType(const Type& declared, const Type& inferred) {
  if (declared.kind == TypeKind::kUnknown && inferred.element == ElementType::kUnknown) return declared;
  Type known = inferred;
  ForgetLongExpressions(known);
  if (declared.kind == TypeKind::kUnknown) return known;
  Type type = declared;
  if (known.kind != type.kind) return type;
  if (type.element == ElementType::kUnknown) type.element = known.element;
  if (!known.shape || !known.is_tensor()) return type;
  if (type.rank() != known.rank()) type.shape = known.shape;
  for (int axis = 0; axis < type.rank(); ++axis) {
    Expr& dim = (*type.shape)[axis];
    if (dim.HasUnknown() || (dim.is_constant() && known.dim(axis).is_constant())) dim = known.dim(axis);
  }
  return type;
}

Type WithoutContradictions(Type type, const Type& viewed) {
  if (!type.shape || !viewed.shape) return type;
  if (type.rank() != viewed.rank()) type.shape.reset();
  for (int axis = 0; axis < type.rank(); ++axis) {
    Expr& dim = (*type.shape)[axis];
    if (dim.is_constant() && viewed.dim(axis).is_constant() && dim != viewed.dim(axis)) dim = Expr::Unknown();
  }
  return type;
}

Type IntermediateType(const Value& value) {
  // Only the file knows what an operator outside the standard gives.
  const bool trusts_file = value.declared.kind == TypeKind::kOther || !value.producer->is_standard();
  if (trusts_file && value.declared.kind != TypeKind::kUnknown && !value.type.shape) return value.declared;
  if (value.type.element == ElementType::kUnknown) return {};
  Type type{value.type.kind, value.type.element};
  if (value.type.is_tensor()) type.shape = value.type.shape;
  ForgetLongExpressions(type);
  return type;
}

}  // namespace graphweld
