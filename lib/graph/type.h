// What is known about a value before the model runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/tensor.h"
#include "symbolic/expr.h"

namespace graphweld {

enum class TypeKind {
  kUnknown,
  kTensor,
  kSequence,  // Of tensors; `element` and `shape` describe every one of them.
  kOptionalTensor,
  kOptionalSequence,
  kOther,  // Maps, sparse tensors and deeper nestings; only the stored declaration describes them.
};

// Integer and bool tensors up to this size have their elements tracked as expressions.
inline constexpr int64_t kMaxTrackedElements = 64;

struct Type {
  TypeKind kind = TypeKind::kUnknown;
  ElementType element = ElementType::kUnknown;
  std::optional<Shape> shape;  // Empty when even the rank is unknown.
  // Row-major values of a small integer or bool (0, 1) tensor. Some may be unknowns.
  std::optional<std::vector<Expr>> elements;

  static Type OfTensor(ElementType element, std::optional<Shape> shape = std::nullopt);
  static Type Of(const Tensor& tensor);  // With `elements` where they are tracked.

  bool is_tensor() const { return kind == TypeKind::kTensor; }
  int rank() const { return shape ? static_cast<int>(shape->size()) : -1; }
  // A negative axis counts from the end. Throws kInput when there is no such axis.
  const Expr& dim(int64_t axis) const;
  std::optional<Dims> StaticDims() const;
  std::optional<int64_t> StaticSize() const;  // Elements.
  std::string ToString() const;               // "float32[batch,3]"
  // The text for one of its tensors, inside "seq()" or "optional()" as the kind asks.
  std::string Enclose(const std::string& tensor) const;

  bool operator==(const Type&) const = default;
};

// Proven to be tensors of one shape, or of one element type and shape.
bool SameShape(const Type& a, const Type& b);
bool SameType(const Type& a, const Type& b);
// Proven to differ in kind, element type, rank or a dimension.
bool Contradicts(const Type& a, const Type& b);

}  // namespace graphweld
