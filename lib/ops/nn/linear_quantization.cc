#include "ops/nn/linear_quantization.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/reference/broadcast.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

// Whole weights pass through here, so they are widened to double a piece at a time, which fits L1.
constexpr int64_t kPieceElements = 512;

// The type that an attribute names, where 0 or no attribute means `otherwise`.
ElementType TypeAttribute(const Op& op, std::string_view name, ElementType otherwise) {
  const int64_t number = op.FindInt(name).value_or(0);
  const std::optional<ElementType> type = number == 0 ? otherwise : ElementTypeFromNumber(number);
  Require(type.has_value(), name, " is no element type");
  return *type;
}

void RequireParameterFits(const Inference& op, int index, std::string_view name) {
  const Type &x = op.input(0), &parameter = op.input(index);
  const int64_t block = op.FindInt("block_size").value_or(0);
  Require(block >= 0, "block_size is ", block);
  if (!x.shape || !parameter.shape) return;
  const bool may_be_single = !ProvenDifferent(Product(*parameter.shape), 1);
  if (may_be_single && (block == 0 || parameter.rank() < x.rank() || parameter.rank() == 0)) return;
  const int axis = NormalizeAxis(op.FindInt("axis").value_or(1), x.rank());
  Shape wanted = {x.dim(axis)};
  if (block > 0) {
    wanted = *x.shape;
    wanted[axis] = CeilDiv(x.dim(axis), Expr(std::min(block, kMaxDimension)));
  }
  if (!Contradicts(parameter, Type::OfTensor(parameter.element, wanted))) return;
  Fail(ErrorKind::kInput, "its ", name, " has shape ", ShapeText(*parameter.shape), ", but ",
       block > 0 ? StrCat("blocks of ", block, " along axis ") : "axis ", axis, " of ", ShapeText(*x.shape),
       block > 0 ? " need " : " needs ", ShapeText(wanted));
}

void RequireParametersFit(const Inference& op) {
  RequireParameterFits(op, 1, "scale");
  RequireParameterFits(op, 2, "zero point");
}

// A scale or zero point that fits the operand, spread over the operand's elements. Zero where it is omitted.
class SpreadParameter {
 public:
  SpreadParameter(const Evaluation& op, int index)
      : values_(op.HasInput(index) ? op.input(index).ToDoubles() : std::vector{0.0}) {
    if (values_.size() == 1) return;
    const Tensor& x = op.input(0);
    layout_.emplace(x.dims(), NormalizeAxis(op.FindInt("axis").value_or(1), x.rank()));
    block_ = std::min(op.FindInt("block_size").value_or(0), layout_->length);
  }

  // The parameters of `count` elements from `first` on. They are valid until the next call.
  const double* Of(int64_t first, int64_t count) {
    if (!layout_ && first == 0) piece_.fill(values_[0]);
    for (int64_t done = 0; layout_ && done < count;) {
      const Run run = RunAt(first + done);
      const int64_t length = std::min(run.length, count - done);
      const double* from = values_.data() + run.first;
      double* to = piece_.data() + done;
      for (int64_t i = 0; i < length; ++i) to[i] = from[i * run.step];
      done += length;
    }
    return piece_.data();
  }

 private:
  // Consecutive elements whose parameters are the same (step 0) or consecutive (step 1).
  struct Run {
    int64_t first, step, length;
  };

  Run RunAt(int64_t element) const {
    const int64_t inner = layout_->inner, length = layout_->length;
    const int64_t i = element % inner, k = element / inner % length, o = element / inner / length;
    if (block_ == 0) return inner > 1 ? Run{k, 0, inner - i} : Run{k, 1, length - k};
    const int64_t first = (o * CeilDiv(length, block_) + k / block_) * inner + i;
    return inner > 1 ? Run{first, 1, inner - i} : Run{first, 0, std::min(block_ - k % block_, length - k)};
  }

  std::vector<double> values_;
  std::optional<AxisLayout> layout_;
  int64_t block_ = 0;
  std::array<double, kPieceElements> piece_{};
};

// Calls `transform(x, scale, zero_point, count)` to change each piece of the operand in place.
template <typename Transform>
void TransformPieces(Evaluation& op, ElementType type, const Transform& transform) {
  const Tensor& x = op.input(0);
  SpreadParameter scale(op, 1), zero_point(op, 2);
  const Narrowing narrowing{.saturate = op.FindInt("saturate").value_or(1) != 0};
  Tensor result(type, x.dims());
  std::array<double, kPieceElements> buffer{};
  for (int64_t first = 0; first < x.size(); first += kPieceElements) {
    const int64_t count = std::min(kPieceElements, x.size() - first);
    const std::span<double> piece(buffer.data(), count);
    ReadElements(x, first, piece);
    transform(piece.data(), scale.Of(first, count), zero_point.Of(first, count), count);
    WriteElements(result, first, piece, narrowing);
  }
  op.Set(0, std::move(result));
}

double RoundedTo(ElementType type, double value) {
  if (type == ElementType::kFloat32) return static_cast<float>(value);
  if (type == ElementType::kFloat16) return Float16ToFloat(ToFloat16(value));
  return type == ElementType::kBfloat16 ? Bfloat16ToFloat(ToBfloat16(value)) : value;
}

}  // namespace

void InferQuantizeLinear(Inference& op) {
  RequireParametersFit(op);
  op.Set(0, op.HasInput(2) ? op.input(2).element : TypeAttribute(op, "output_dtype", ElementType::kUint8),
         op.input(0).shape);
}

void InferDequantizeLinear(Inference& op) {
  RequireParametersFit(op);
  op.Set(0, TypeAttribute(op, "output_dtype", op.input(1).element), op.input(0).shape);
}

// The division is rounded to the scale's type, which decides the ties.
void EvaluateQuantizeLinear(Evaluation& op) {
  const ElementType type = op.InferredTypes()[0].element;
  const ElementType precision = TypeAttribute(op, "precision", op.input(1).type());
  const bool is_integer = !IsNarrowFloat(type);
  TransformPieces(op, type, [&](double* x, const double* scale, const double* zero_point, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const double quotient = RoundedTo(precision, x[i] / scale[i]);
      x[i] = (is_integer ? std::nearbyint(quotient) : quotient) + zero_point[i];
    }
  });
}

void EvaluateDequantizeLinear(Evaluation& op) {
  TransformPieces(op, op.InferredTypes()[0].element,
                  [](double* x, const double* scale, const double* zero_point, int64_t count) {
                    for (int64_t i = 0; i < count; ++i) x[i] = (x[i] - zero_point[i]) * scale[i];
                  });
}

}  // namespace graphweld
