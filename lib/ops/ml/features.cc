// Scaling, imputing, selecting and joining features.
#include <cmath>

#include "ops/ml/common.h"
#include "ops/reference/blocks.h"
#include "ops/reference/copy.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

using FeatureBlocks = std::span<const double* const>;

void InferFloats(Inference& op) { op.Set(0, ElementType::kFloat32, op.input(0).shape); }

// One number, or one for each feature.
Tensor PerFeature(const Evaluation& op, std::initializer_list<std::string_view> names, double otherwise) {
  const Tensor list = ListAttribute(op, names);
  if (!list) return Tensor::Scalar(ElementType::kFloat64, otherwise);
  if (list.size() == 1) return list.Reshaped({});
  const Dims& dims = op.input(0).dims();
  Require(!dims.empty() && dims.back() == list.size(), *names.begin(), " has ", list.size(),
          " entries for an input of shape ", ListText(dims));
  return list;
}

void EvaluateScaler(Evaluation& op) {
  const Tensor operands[] = {op.input(0), PerFeature(op, {"offset"}, 0), PerFeature(op, {"scale"}, 1)};
  op.Set(0, MapDoubles(ElementType::kFloat32, operands, [](FeatureBlocks in, std::span<double> out) {
           for (size_t i = 0; i < out.size(); ++i) out[i] = (in[0][i] - in[1][i]) * in[2][i];
         }));
}

void EvaluateBinarizer(Evaluation& op) {
  const double threshold = op.Float("threshold");
  op.Set(0, MapDoubles(op.input(0).type(), {&op.input(0), 1}, [&](FeatureBlocks in, std::span<double> out) {
           for (size_t i = 0; i < out.size(); ++i) out[i] = in[0][i] > threshold;
         }));
}

void EvaluateImputer(Evaluation& op) {
  const Tensor& x = op.input(0);
  const Tensor operands[] = {x, PerFeature(op, {"imputed_value_floats", "imputed_value_int64s"}, 0)};
  if (!IsFloat(x.type())) {
    const int64_t missing = op.Int("replaced_value_int64");
    return op.Set(
        0, MapInts(x.type(), operands, [&](std::span<const int64_t* const> in, std::span<int64_t> out) {
          for (size_t i = 0; i < out.size(); ++i) out[i] = in[in[0][i] == missing][i];
        }));
  }
  const double missing = op.Float("replaced_value_float");
  op.Set(0, MapDoubles(x.type(), operands, [&](FeatureBlocks in, std::span<double> out) {
           for (size_t i = 0; i < out.size(); ++i)
             out[i] = in[std::isnan(missing) ? std::isnan(in[0][i]) : in[0][i] == missing][i];
         }));
}

// MAX is the largest value and not the largest magnitude, as in ONNX Runtime.
void EvaluateNormalizer(Evaluation& op) {
  const std::string kind = op.String("norm");
  Require(kind == "MAX" || kind == "L1" || kind == "L2", "norm is '", kind, "', not MAX, L1 or L2");
  const FeatureRows samples(op);
  std::vector<double> results;
  for (int64_t row = 0; row < samples.count; ++row) {
    double norm = kind == "MAX" ? -HUGE_VAL : 0;
    for (const double x : samples[row])
      norm = kind == "MAX" ? std::max(norm, x) : norm + (kind == "L1" ? std::abs(x) : x * x);
    if (kind == "L2") norm = std::sqrt(norm);
    for (const double x : samples[row]) results.push_back(norm == 0 ? x : x / norm);
  }
  op.Set(0, Tensor::FromDoubles(ElementType::kFloat32, op.input(0).dims(), results));
}

// A vector gives one row.
void InferArrayFeatureExtractor(Inference& op) {
  std::optional<Shape> shape = op.input(0).shape;
  if (shape) {
    Require(!shape->empty(), "a scalar has no features");
    shape->back() = op.input(1).shape ? Product(*op.input(1).shape) : Expr::Unknown();
    if (shape->size() == 1) shape->insert(shape->begin(), 1);
  }
  op.Set(0, op.input(0).element, std::move(shape));
}

void EvaluateArrayFeatureExtractor(Evaluation& op) {
  const Dims dims = op.InferredDims(), indices = op.input(1).ToInts();
  const Tensor& x = op.input(0);
  for (const int64_t index : indices)
    Require(index >= 0 && index < x.dims().back(), "there is no feature ", index, " among ", x.dims().back());
  op.Set(0, Taken(x, x.rank() - 1, indices).Reshaped(dims));
}

void InferFeatureVectorizer(Inference& op) {
  const Dims widths = op.Ints("inputdimensions");
  Require(std::ssize(widths) == op.input_count(), "inputdimensions needs an entry for each input");
  int64_t total = 0;
  for (const int64_t width : widths) {
    Require(width >= 0, "inputdimensions has a negative entry");
    total = CheckedAdd(total, width);
  }
  op.Set(0, ElementType::kFloat32, Shape{SampleCount(op), total});
}

// Each input is cut, or filled with zeros, to its stated width.
void EvaluateFeatureVectorizer(Evaluation& op) {
  Tensor result(ElementType::kFloat32, op.InferredDims());
  const int64_t rows = result.dims()[0], total = result.dims()[1];
  const Dims widths = op.Ints("inputdimensions");
  int64_t column = 0;
  for (int i = 0; i < op.input_count() && rows > 0; column += widths[i++]) {
    const Tensor part = Converted(op.input(i), ElementType::kFloat32);
    Require((part.rank() < 2 ? 1 : part.dims()[0]) == rows, "its inputs differ in their number of rows");
    const int64_t width = part.size() / rows;
    for (int64_t row = 0; row < rows; ++row)
      CopyElements(part, row * width, result, row * total + column, std::min(width, widths[i]));
  }
  op.Set(0, std::move(result));
}

constexpr Operator kFeatureOperators[] = {
    MlOperator("ArrayFeatureExtractor", InferArrayFeatureExtractor, EvaluateArrayFeatureExtractor),
    MlOperator("Binarizer", InferLikeInput, EvaluateBinarizer),
    MlOperator("FeatureVectorizer", InferFeatureVectorizer, EvaluateFeatureVectorizer),
    MlOperator("Imputer", InferLikeInput, EvaluateImputer),
    MlOperator("Normalizer", InferFloats, EvaluateNormalizer),
    MlOperator("Scaler", InferFloats, EvaluateScaler),
};

}  // namespace

OperatorFamily FeatureOperators() { return kFeatureOperators; }

}  // namespace graphweld
