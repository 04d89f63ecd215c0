// Products of quantized operands as integer products. The arithmetic on scales is left to constant folding.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>

#include "executor/prepare/quantization/quantizers.h"
#include "executor/prepare/quantization/rewrites.h"
#include "ops/schema/parameters.h"

namespace graphweld {
namespace {

// A float product cannot overflow, so it becomes an integer one only where that cannot either.
constexpr int64_t kLargestTerm = 255 * 255;
constexpr int64_t kLargestSum = std::numeric_limits<int32_t>::max();

struct QuantizedOperand {
  Value* codes = nullptr;
  Value* scale = nullptr;
  Value* zero_point = nullptr;  // Optional.
  bool transposed = false;      // The operand is the transpose of the matrix `codes`.
};

bool IsOneNumber(const Value* value) { return !value || value->type.StaticSize() == 1; }

bool IsOneOrEach(const Value* value, const Expr& count) {
  return IsOneNumber(value) || (value->type.rank() == 1 && value->type.dim(0) == count);
}

// Shaped so that it broadcasts along the axis of a result that has `trailing_axes` after it.
Value* AlongColumns(Builder& builder, Value* parameter, int trailing_axes) {
  if (IsOneNumber(parameter)) return builder.ReshapeTo(parameter, {});
  Shape shape(trailing_axes + 1, 1);
  shape[0] = parameter->type.dim(0);
  return builder.ReshapeTo(parameter, shape);
}

// Builds the integer form of one product, from left to right.
class IntegerProduct {
 public:
  IntegerProduct(Builder& builder, const Node& node, const QuantizedOperand& left,
                 const QuantizedOperand& right)
      : builder_(builder) {
    const bool convolves = node.Is("Conv") || node.Is("QLinearConv");
    trailing_axes_ = convolves ? right.codes->type.rank() - 2 : 0;
    const std::vector<Value*> inputs = {CodesOf(left), CodesOf(right), left.zero_point, right.zero_point};
    sums_ = convolves ? builder.Make("ConvInteger", inputs, node.attributes)
                      : builder.Make("MatMulInteger", inputs);
    scale_ = builder.Make("Mul", {Spread(left.scale), Spread(right.scale)});
  }

  Value* Spread(Value* parameter) const { return AlongColumns(builder_, parameter, trailing_axes_); }
  void Offset(Value* bias) { sums_ = builder_.Make("Add", {sums_, Spread(bias)}); }
  void Rescale(const char* op, Value* number) { scale_ = builder_.Make(op, {scale_, Spread(number)}); }

  Value* Reals() const {
    Value* floats = builder_.Make("Cast", {sums_}, {{"to", static_cast<int64_t>(ElementType::kFloat32)}});
    return builder_.Make("Mul", {floats, scale_});
  }

 private:
  Value* CodesOf(const QuantizedOperand& operand) const {
    return operand.transposed ? builder_.Make("Transpose", {operand.codes}) : operand.codes;
  }

  Builder& builder_;
  int trailing_axes_ = 0;
  Value *sums_ = nullptr, *scale_ = nullptr;
};

Value* FloatConstant(Builder& builder, double number) {
  return builder.Constant(Tensor::Scalar(ElementType::kFloat32, number));
}

std::optional<QuantizedOperand> DequantizedAsWhole(const Value& value) {
  const Node* node = value.producer;
  if (!DequantizesBytes(node) || !IsOneNumber(node->input(1)) || !IsOneNumber(node->input(2)))
    return std::nullopt;
  return QuantizedOperand{node->input(0), node->input(1), node->input(2)};
}

// Constant weights may also have a scale for each position along `axis`, which is counted from the start.
std::optional<QuantizedOperand> DequantizedWeights(const Value& value, int axis) {
  if (const Node* transpose = value.ProducedBy("Transpose"); transpose && value.type.rank() == 2) {
    if (PermutationOf(Op(*transpose), 2)[0] != 1 || !transpose->input(0)->ProducedBy("DequantizeLinear"))
      return std::nullopt;
    std::optional<QuantizedOperand> weights = DequantizedWeights(*transpose->input(0), 1 - axis);
    if (weights) weights->transposed = true;
    return weights;
  }
  if (const std::optional<QuantizedOperand> whole = DequantizedAsWhole(value)) return whole;
  const Node* node = value.producer;
  const auto is_constant = [](const Value* input) { return !input || input->is_constant(); };
  if (!DequantizesBytes(node) || !std::ranges::all_of(node->inputs, is_constant)) return std::nullopt;
  const int64_t stated_axis = Op(*node).FindInt("axis").value_or(1);
  if (stated_axis != axis && stated_axis != axis - value.type.rank()) return std::nullopt;
  const Expr& count = value.type.dim(axis);
  if (!IsOneOrEach(node->input(1), count) || !IsOneOrEach(node->input(2), count)) return std::nullopt;
  return QuantizedOperand{node->input(0), node->input(1), node->input(2)};
}

// The codes of a bias that counts in steps of the sums, as quantizers write it, and leaves them room.
Value* BiasInSteps(const Value& bias, const QuantizedOperand& left, const QuantizedOperand& right,
                   int64_t columns, int64_t depth) {
  const Node* node = bias.ProducedBy("DequantizeLinear");
  if (!node || !left.scale->is_constant() || !right.scale->is_constant()) return nullptr;
  const Tensor &codes = node->input(0)->constant, &steps = node->input(1)->constant;
  const Value* zero_point = node->input(2);
  if (codes.type() != ElementType::kInt32 || codes.dims() != Dims{columns} || !steps ||
      !IsOneOrEach(node->input(1), columns) || !IsOneOrEach(zero_point, columns) ||
      (zero_point && !zero_point->is_constant())) {
    return nullptr;
  }
  const auto at = [](const Tensor& tensor, int64_t j) { return tensor.DoubleAt(tensor.size() == 1 ? 0 : j); };
  for (int64_t j = 0; j < columns; ++j) {
    const double step = at(left.scale->constant, j) * at(right.scale->constant, j);
    const bool is_step =
        std::abs(at(steps, j) - step) <= std::abs(step) * std::numeric_limits<float>::epsilon();
    if (!is_step || (zero_point && at(zero_point->constant, j) != 0)) return nullptr;
    if (std::abs(codes.IntAt(j)) > kLargestSum - depth * kLargestTerm) return nullptr;
  }
  return node->input(0);
}

struct FloatProduct {
  QuantizedOperand left, right;
  Expr depth, columns;
  double alpha = 1, beta = 1;
};

std::optional<FloatProduct> MatchFloatProduct(const Node& node) {
  const bool convolves = node.Is("Conv"), is_gemm = node.Is("Gemm");
  if (!convolves && !is_gemm && !node.Is("MatMul")) return std::nullopt;
  const std::optional<QuantizedOperand> left = DequantizedAsWhole(*node.input(0));
  const Type& weights = node.input(1)->type;
  if (!left || weights.rank() < 2) return std::nullopt;
  const Op op(node);
  const bool transposes = is_gemm && op.Int("transB");
  const int axis = convolves || transposes ? 0 : weights.rank() - 1;
  const std::optional<QuantizedOperand> right = DequantizedWeights(*node.input(1), axis);
  if (!right) return std::nullopt;
  FloatProduct product = {*left, *right, weights.dim(transposes ? -1 : -2), weights.dim(axis)};
  if (convolves) {
    const Value* bias = node.input(2);
    if (!right->codes->is_constant() || (right->zero_point && !right->zero_point->is_constant()) ||
        weights.rank() > 4 || (bias && bias->type.shape != Shape{product.columns})) {
      return std::nullopt;
    }
    product.depth = Product(std::span(*weights.shape).subspan(1));
  } else if (is_gemm) {
    product.left.transposed = op.Int("transA");
    product.right.transposed ^= transposes;
    product.alpha = op.Float("alpha");
    product.beta = op.Float("beta");
  } else if (weights.rank() > 2 && !(IsOneNumber(right->scale) && IsOneNumber(right->zero_point))) {
    return std::nullopt;
  }
  const bool is_matrix = right->codes->is_constant() && weights.rank() == 2;
  if (!is_matrix && left->codes->type.rank() < 2) return std::nullopt;
  return ProvenLessEqual(product.depth, kLargestSum / kLargestTerm) ? std::optional(product) : std::nullopt;
}

Value* OnIntegers(Builder& builder, const Node& node, const FloatProduct& product) {
  IntegerProduct integers(builder, node, product.left, product.right);
  if (product.alpha != 1) integers.Rescale("Mul", FloatConstant(builder, product.alpha));
  Value* bias = product.beta == 0 ? nullptr : node.input(2);
  if (!bias) return integers.Reals();
  const std::optional<int64_t> columns = product.columns.constant(), depth = product.depth.constant();
  if (product.alpha == 1 && product.beta == 1 && columns && depth) {
    if (Value* offsets = BiasInSteps(*bias, product.left, product.right, *columns, *depth)) {
      integers.Offset(offsets);
      return integers.Reals();
    }
  }
  if (product.beta != 1) bias = builder.Make("Mul", {bias, FloatConstant(builder, product.beta)});
  return builder.Make("Add", {integers.Reals(), node.Is("Conv") ? integers.Spread(bias) : bias});
}

}  // namespace

void MultiplyCodes(Rewriter& rewriter, Node& node) {
  const std::optional<FloatProduct> product = MatchFloatProduct(node);
  if (!product) return;
  rewriter.Apply("multiply_codes", node, [&](Builder& builder) {
    builder.ReplaceEqual(*node.output(), OnIntegers(builder, node, *product));
  });
}

// The three scales become one factor, as the operators define it, so the quantizer only rounds.
void SpellOutQLinear(Rewriter& rewriter, Node& node) {
  const bool convolves = node.Is("QLinearConv");
  if (!convolves && !node.Is("QLinearMatMul")) return;
  const auto& inputs = node.inputs;
  const QuantizedOperand left = {inputs[0], inputs[1], inputs[2]}, right = {inputs[3], inputs[4], inputs[5]};
  const auto is_float = [&](int index) { return inputs[index]->type.element == ElementType::kFloat32; };
  if (!IsByte(left.codes) || !IsByte(right.codes) || !IsByte(node.output()) || right.codes->type.rank() < 2 ||
      !std::ranges::all_of(std::array{1, 4, 6}, is_float)) {
    return;
  }
  const Expr& columns = right.codes->type.dim(convolves ? 0 : -1);
  Value* bias = node.input(8);
  if (!std::ranges::all_of(std::array{inputs[1], inputs[2], inputs[6], inputs[7]}, IsOneNumber) ||
      !IsOneOrEach(right.scale, columns) || !IsOneOrEach(right.zero_point, columns) ||
      (bias && bias->type.shape != Shape{columns})) {
    return;
  }
  rewriter.Apply("spell_out_qlinear", node, [&](Builder& builder) {
    IntegerProduct integers(builder, node, left, right);
    if (bias) integers.Offset(bias);
    integers.Rescale("Div", inputs[6]);
    builder.ReplaceEqual(*node.output(),
                         builder.Make("QuantizeLinear", {integers.Reals(), FloatConstant(builder, 1),
                                                         integers.Spread(inputs[7])}));
  });
}

}  // namespace graphweld
