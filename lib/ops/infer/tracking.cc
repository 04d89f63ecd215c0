#include "ops/infer/tracking.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/error.h"
#include "symbolic/substitution.h"

namespace graphweld {
namespace {

constexpr Interval kUnbounded;

Interval RangeOf(ElementType type) {
  if (type == ElementType::kBool) return {0, 1};
  const int bits = BitsOf(type);
  if (bits == 64) return kUnbounded;
  const int64_t count = int64_t{1} << bits;
  return IsUnsigned(type) ? Interval{0, count - 1} : Interval{-count / 2, count / 2 - 1};
}

// Sizes may grow by this factor from 2 before what is computed from them leaves its type.
constexpr int64_t kHeadroom = 16;

}  // namespace

bool IsMadeOfSizes(const Expr& value) {
  return std::ranges::all_of(VariablesOf(value), [](const Expr& variable) {
    return variable.Range().low >= 0 && variable.Range().high == kMaxDimension;
  });
}

bool FitsWithoutWrapping(const Expr& value, ElementType type) {
  const Interval range = value.Range(), room = RangeOf(type);
  if (type == ElementType::kInt64) {
    if (!IsSumOrProduct(value) || (range.low > room.low && range.high < room.high)) return true;
  } else if (const bool fits = range.low >= room.low && range.high <= room.high;
             fits || type != ElementType::kInt32) {
    return fits;
  }
  if (!IsMadeOfSizes(value)) return false;
  // A large factor, as in a hash, wraps at sizes that every model meets.
  const Interval early = Substituted(value, [](const Expr&) { return 2; }).Range();
  return early.low >= room.low / kHeadroom && early.high <= room.high / kHeadroom;
}

bool IsTrackable(const Type& type) {
  if (!IsInteger(type.element) && type.element != ElementType::kBool) return false;
  if (type.element == ElementType::kUint64) return false;  // An expression cannot hold its upper half.
  const std::optional<int64_t> size = type.StaticSize();
  return size && *size >= 0 && *size <= kMaxTrackedElements;
}

Expr AnyValueOf(ElementType type) { return Expr::Unknown(RangeOf(type)); }

std::optional<std::vector<Expr>> ElementsOf(const Type& type) {
  if (type.elements || !IsTrackable(type)) return type.elements;
  std::vector<Expr> elements(*type.StaticSize());
  for (Expr& element : elements) element = AnyValueOf(type.element);
  return elements;
}

Type WithElements(Type type, std::vector<Expr> elements) {
  if (!IsTrackable(type) || type.StaticSize() != std::ssize(elements)) return type;
  for (Expr& element : elements)
    if (!FitsWithoutWrapping(element, type.element)) element = AnyValueOf(type.element);
  type.elements = std::move(elements);
  return type;
}

Type Rearranged(const Type& source, Shape shape, const std::function<Tensor(const Tensor&)>& move) {
  Type type = Type::OfTensor(source.element, std::move(shape));
  if (!source.elements || !IsTrackable(type)) return type;
  type.elements.emplace();
  if (type.StaticSize() == 0) return type;
  std::vector<int64_t> positions(source.elements->size());
  std::iota(positions.begin(), positions.end(), 0);
  const Tensor moved = move(Tensor::FromInts(ElementType::kInt64, *source.StaticDims(), positions));
  for (int64_t position : moved.values<int64_t>()) type.elements->push_back((*source.elements)[position]);
  return type;
}

std::optional<Shape> ShapeSpelledBy(const Type& operand) {
  Require(operand.rank() <= 1, "a shape must be given as a list, not with rank ", operand.rank());
  if (operand.elements) return operand.elements;
  const int64_t length = operand.StaticSize().value_or(-1);
  if (length > kMaxRank) Fail(ErrorKind::kLimit, "a rank of ", length, " is past the limit of ", kMaxRank);
  return UnknownShape(static_cast<int>(length));
}

std::optional<Shape> UnknownShape(int rank) {
  if (rank < 0) return std::nullopt;
  Shape shape(rank);
  for (Expr& dim : shape) dim = Expr::Unknown();
  return shape;
}

}  // namespace graphweld
