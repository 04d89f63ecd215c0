#include "graph/type.h"

#include <algorithm>

#include "support/error.h"

namespace graphweld {

Type Type::OfTensor(ElementType element, std::optional<Shape> shape) {
  return {.kind = TypeKind::kTensor, .element = element, .shape = std::move(shape)};
}

Type Type::Of(const Tensor& tensor) {
  Type type = OfTensor(tensor.type(), ToShape(tensor.dims()));
  if (tensor.size() > kMaxTrackedElements || !IsPlain(tensor.type()) || IsFloat(tensor.type())) return type;
  const std::vector<int64_t> values = tensor.ToInts();
  const bool fits =
      !IsUnsigned(tensor.type()) || std::ranges::all_of(values, [](int64_t v) { return v >= 0; });
  if (fits) type.elements = ToShape(values);
  return type;
}

const Expr& Type::dim(int64_t axis) const {
  Require(axis >= -rank() && axis < rank(), "axis ", axis, " is out of range for rank ", rank());
  return (*shape)[axis < 0 ? axis + rank() : axis];
}

std::optional<Dims> Type::StaticDims() const {
  return is_tensor() && shape ? ToConstants(*shape) : std::nullopt;
}

std::optional<int64_t> Type::StaticSize() const {
  if (!is_tensor() || !shape) return std::nullopt;
  int64_t size = 1;
  bool overflows = false;
  for (const Expr& dim : *shape) {
    const std::optional<int64_t> length = dim.constant();
    if (!length) return std::nullopt;
    overflows = __builtin_mul_overflow(size, *length, &size) || (overflows && *length != 0);
  }
  return overflows ? std::nullopt : std::optional(size);
}

std::string Type::ToString() const {
  return Enclose(StrCat(NameOf(element), shape ? ShapeText(*shape) : "[...]"));
}

std::string Type::Enclose(const std::string& tensor) const {
  switch (kind) {
    case TypeKind::kTensor:
      return tensor;
    case TypeKind::kSequence:
      return StrCat("seq(", tensor, ")");
    case TypeKind::kOptionalTensor:
      return StrCat("optional(", tensor, ")");
    case TypeKind::kOptionalSequence:
      return StrCat("optional(seq(", tensor, "))");
    case TypeKind::kOther:
      return "other";
    default:
      return "unknown";
  }
}

bool SameShape(const Type& a, const Type& b) {
  return a.is_tensor() && b.is_tensor() && a.shape && a.shape == b.shape;
}

bool SameType(const Type& a, const Type& b) {
  return a.element != ElementType::kUnknown && a.element == b.element && SameShape(a, b);
}

bool Contradicts(const Type& a, const Type& b) {
  if (a.kind == TypeKind::kUnknown || b.kind == TypeKind::kUnknown) return false;
  if (a.kind != b.kind) return true;
  if (a.element != b.element && a.element != ElementType::kUnknown && b.element != ElementType::kUnknown)
    return true;
  if (!a.shape || !b.shape) return false;
  return !std::ranges::equal(*a.shape, *b.shape,
                             [](const Expr& x, const Expr& y) { return x == y || !ProvenDifferent(x, y); });
}

}  // namespace graphweld
