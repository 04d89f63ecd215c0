// A constant factor goes into the weights of a linear layer further up, through nodes that only move elements
// and through products: the scale of attention scores, or a layer scale behind a Transpose.
#include <algorithm>
#include <cmath>

#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "passes/rules/recognizers.h"
#include "passes/transformers/tracing.h"
#include "rewrite/fusion/linear_layer.h"
#include "rewrite/fusion/rounding_guard.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

constexpr int kMaxDistance = 12;
constexpr int64_t kMaxFactors = 1 << 16;

// The factors have the rank of the value that they multiply.
struct Path {
  Numbers factors;
  std::vector<Node*> nodes;
  Node* bias = nullptr;  // An Add of a constant, directly after the layer.
  Node* layer = nullptr;
};

Numbers Spread(const Numbers& factors, const Dims& dims) {
  return Combine(factors, AsNumbers(Tensor(ElementType::kInt8, dims)),
                 [](double factor, double) { return factor; });
}

Numbers Transposed(const Numbers& factors, const Permutation& permutation) {
  return {Permuted(factors.dims, permutation), factors.values};  // They vary along one axis at most.
}

bool VariesAlongOneAxis(const Numbers& factors) {
  return std::ranges::count_if(factors.dims, [](int64_t dim) { return dim != 1; }) <= 1;
}

// The axes from the first that the factors vary along must be the last axes of the source, regrouped.
std::optional<Numbers> BeforeView(const Numbers& factors, const Shape& result, const Shape& source) {
  if (factors.values.size() == 1) return Numbers{Dims(source.size(), 1), factors.values};
  const auto varying = std::ranges::find_if(factors.dims, [](int64_t dim) { return dim != 1; });
  for (auto first = varying - factors.dims.begin(); first >= 0; --first) {
    const auto block = ToConstants(std::span(result).subspan(first));
    const auto size = Product(std::span(result).subspan(first)).constant();
    if (!block || *size > kMaxFactors) break;
    for (size_t count = 1; count <= source.size(); ++count) {
      if (Product(std::span(source).last(count)) != *size || !ToConstants(std::span(source).last(count)))
        continue;
      const Dims dims =
          *ToConstants(WithRank(Shape(source.end() - count, source.end()), static_cast<int>(source.size())));
      return Numbers{dims, Spread(factors, *block).values};
    }
  }
  return std::nullopt;
}

// The other parts keep a factor of one.
std::optional<Numbers> BeforeSplit(const Numbers& factors, const Value& part) {
  const Node& split = *part.producer;
  const int axis = AxisOf(split);
  const auto expressions = SplitSizesOf(Op(split), split.input(0)->type.dim(axis));
  const auto sizes = expressions ? ToConstants(*expressions) : std::nullopt;
  const auto total = split.input(0)->type.dim(axis).constant();
  if (!sizes || !total || *total > kMaxFactors || std::ssize(factors.values) != factors.dims[axis])
    return std::nullopt;
  Numbers whole{factors.dims};
  whole.dims[axis] = *total;
  for (int i = 0; i < std::ssize(*sizes); ++i) {
    for (int64_t k = 0; k < (*sizes)[i]; ++k) {
      whole.values.push_back(i == part.output_index ? factors.values[k % factors.values.size()] : 1);
    }
  }
  return whole;
}

bool IsLayer(const Node& node) {
  const bool linear = node.Is("MatMul") || node.Is("Gemm") || node.Is("Conv") || node.Is("ConvTranspose");
  return linear && node.input(1)->is_constant() && node.input(1)->uses.size() == 1 &&
         (!node.input(2) || node.input(2)->is_constant());
}

std::optional<Path> TraceScale(const Value& value, Path path, bool rotated = false) {
  Node* node = value.producer;
  if (!node || (value.uses.size() != 1 && !rotated) || !value.type.shape || path.nodes.size() > kMaxDistance)
    return std::nullopt;
  path.nodes.push_back(node);
  if (IsLayer(*node)) {
    path.layer = node;
    return path;
  }
  if (path.bias || !node->input(0) || !node->input(0)->type.shape) return std::nullopt;
  const auto above = [&](int index, std::optional<Numbers> factors) -> std::optional<Path> {
    if (!factors || node->input(index)->type.rank() != std::ssize(factors->dims)) return std::nullopt;
    Path further = path;
    further.factors = *std::move(factors);
    return TraceScale(*node->input(index), std::move(further));
  };
  if (IsView(node)) return above(0, BeforeView(path.factors, *value.type.shape, *node->input(0)->type.shape));
  if (node->Is("Split")) return above(0, BeforeSplit(path.factors, value));
  if (node->Is("Transpose") && VariesAlongOneAxis(path.factors)) {
    return above(0, Transposed(path.factors, Inverse(PermutationOf(Op(*node), value.type.rank()))));
  }
  if (node->Is("MatMul") && path.factors.values.size() == 1) {
    auto found = above(0, path.factors);
    return found ? found : above(1, path.factors);
  }
  if (const Value* x = path.factors.values.size() == 1 ? RotatedOperand(*node) : nullptr)
    return TraceScale(*x, std::move(path), /*rotated=*/true);
  if (!node->Is("Add") || node->input(0)->is_constant() == node->input(1)->is_constant()) return std::nullopt;
  path.bias = node;
  return above(node->input(0)->is_constant() ? 1 : 0, path.factors);
}

void ScaleInput(Builder& builder, Node& node, int index, const Numbers& factors) {
  const Value& old = *node.input(index);
  const Numbers scaled = Combine(AsNumbers(old.constant), factors, [](double a, double b) { return a * b; });
  RequireModestOffset(LargestOffset(node));
  if (old.uses.size() > 1 && old.constant.size() > kMaxFactors) RefuseMatch("the bias is shared");
  builder.editor().SetInput(node, index, builder.Constant(AsTensor(scaled, old.type.element), old.name));
  RequireModestOffset(LargestOffset(node));
}

// Only the path reads the values on it, so its constants change in place.
void BuildScaled(Builder& builder, const Path& path, Value& old, Value* unscaled) {
  const Layer layer(*path.layer);
  const int axis = layer.channel_axis_from_end();
  const Numbers factors{{layer.outputs()}, AlongAxis(path.factors, axis, layer.outputs())};
  Value* weights = builder.Constant(layer.ScaleOutputs(factors.values), layer.weights()->name);
  builder.editor().SetInput(*path.layer, 1, weights);
  if (path.layer->input(2)) ScaleInput(builder, *path.layer, 2, factors);
  if (path.bias) {
    Numbers aligned = factors;
    aligned.dims.resize(axis, 1);
    ScaleInput(builder, *path.bias, path.bias->input(0)->is_constant() ? 0 : 1, aligned);
  }
  builder.Replace(old, unscaled);
}

}  // namespace

std::optional<Recognition> RecognizeDistantScale(const Model&, Node& root) {
  const int constant = root.Is("Mul") && root.input(0)->is_constant() ? 0 : 1;
  Value* operand = root.input(1 - constant);
  const Tensor& tensor = root.input(constant)->constant;
  if (!IsFloat(tensor.type()) || tensor.size() == 0 || tensor.size() > kMaxFactors || !operand->producer ||
      operand->uses.size() != 1 || IsLayer(*operand->producer) ||
      !SameType(operand->type, root.output()->type)) {
    return std::nullopt;
  }
  Numbers factors = AsNumbers(tensor);
  factors.dims.insert(factors.dims.begin(), operand->type.rank() - tensor.rank(), 1);
  if (root.Is("Div")) std::ranges::for_each(factors.values, [](double& factor) { factor = 1 / factor; });
  const std::optional<Path> path = TraceScale(*operand, {factors});
  if (!path) return std::nullopt;
  // In half precision, values on the way could overflow or vanish that did not before.
  if (BitsOf(tensor.type()) == 16 && path->nodes.size() > (path->bias ? 2 : 1)) {
    const auto moves = [](const Node* node) { return !node->Is("MatMul") || IsLayer(*node); };
    const auto shrinks = [](double factor) { return std::abs(factor) <= 1 && std::abs(factor) >= 1.0 / 64; };
    if (!std::ranges::all_of(path->nodes, moves) && !std::ranges::all_of(factors.values, shrinks)) {
      RefuseMatch("the factor may take a product out of the range of half precision");
    }
  }
  return Recognition{path->nodes, [&root, path, operand](Builder& builder) {
                       BuildScaled(builder, *path, *root.output(), operand);
                     }};
}

}  // namespace graphweld
