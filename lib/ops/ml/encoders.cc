// Operators that map categories, and ZipMap, which names scores by their classes.
#include "ops/ml/encoders.h"

#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <variant>

#include "ops/ml/common.h"
#include "ops/reference/blocks.h"
#include "ops/reference/copy.h"
#include "support/error.h"

namespace graphweld {
namespace {

// All NaNs are one category, which the monostate stands for.
using Category = std::variant<std::monostate, int64_t, double, std::string>;

Category CategoryAt(const Tensor& tensor, int64_t index) {
  if (tensor.type() == ElementType::kString) return tensor.strings()[index];
  if (!IsFloat(tensor.type())) return tensor.IntAt(index);
  return std::isnan(tensor.DoubleAt(index)) ? Category() : tensor.DoubleAt(index);
}

// The position among the keys of each element of `x`, or else the number of keys.
Dims PositionsAmong(const Tensor& keys, const Tensor& x) {
  const bool are_strings = keys.type() == ElementType::kString;
  Require(are_strings == (x.type() == ElementType::kString), "its input is ", NameOf(x.type()),
          ", but its categories are ", NameOf(keys.type()));
  std::map<Category, int64_t> known;
  for (int64_t i = 0; i < keys.size(); ++i) known[CategoryAt(keys, i)] = i;
  const Tensor asked = IsInteger(keys.type()) ? Converted(x, ElementType::kInt64) : x;
  Dims positions(x.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    const auto found = known.find(CategoryAt(asked, i));
    positions[i] = found == known.end() ? keys.size() : found->second;
  }
  return positions;
}

struct Dictionary {
  Tensor keys, values;
};

// CategoryMapper and the first LabelEncoder map between strings and integers, in either direction.
Dictionary DictionaryOf(const Op& op, ElementType input) {
  Dictionary dictionary = {
      ListAttribute(op, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
      ListAttribute(op, {"values_tensor", "values_strings", "values_int64s", "values_floats"})};
  if (dictionary.keys) return dictionary;
  dictionary = {ListAttribute(op, {"cats_strings", "classes_strings"}), ListAttribute(op, {"cats_int64s"})};
  if (op.Has("classes_strings")) {
    Dims numbers(dictionary.keys ? dictionary.keys.size() : 0);
    std::iota(numbers.begin(), numbers.end(), 0);
    dictionary.values = Tensor::Int64s(numbers);
  }
  if (input != ElementType::kString) std::swap(dictionary.keys, dictionary.values);
  return dictionary;
}

Tensor DefaultValue(const Op& op, ElementType type) {
  if (Tensor given = ListAttribute(op, {"default_tensor"})) return given;
  if (type == ElementType::kString) return Tensor::Strings({1}, {op.String("default_string")});
  if (IsFloat(type)) return Tensor::Scalar(type, op.Float("default_float")).Reshaped({1});
  return Converted(Tensor::Int64s({op.Int("default_int64")}), type);
}

void InferMapping(Inference& op) {
  if (op.input(0).element == ElementType::kUnknown) return;
  op.Set(0, DictionaryOf(op, op.input(0).element).values.type(), op.input(0).shape);
}

void EvaluateMapping(Evaluation& op) {
  const Tensor& x = op.input(0);
  const auto [keys, values] = DictionaryOf(op, x.type());
  Require(keys && values && keys.size() == values.size(), "it needs as many values as keys");
  const Tensor choices = Concatenated(std::array{values, DefaultValue(op, values.type())}, 0);
  op.Set(0, Taken(choices, 0, PositionsAmong(keys, x)).Reshaped(x.dims()));
}

Tensor OneHotCategories(const Op& op) { return ListAttribute(op, {"cats_strings", "cats_int64s"}); }

void InferOneHotEncoder(Inference& op) {
  const Tensor categories = OneHotCategories(op);
  Require(static_cast<bool>(categories), "it has no categories");
  std::optional<Shape> shape = op.input(0).shape;
  if (shape) shape->push_back(categories.size());
  op.Set(0, ElementType::kFloat32, std::move(shape));
}

void EvaluateOneHotEncoder(Evaluation& op) {
  Tensor result(ElementType::kFloat32, op.InferredDims());
  const int64_t count = result.dims().back();
  const Dims positions = PositionsAmong(OneHotCategories(op), op.input(0));
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    Require(positions[i] < count || op.Int("zeros") != 0, "element ", i, " is of no known category");
    if (positions[i] < count) result.SetDouble(i * count + positions[i], 1);
  }
  op.Set(0, std::move(result));
}

void EvaluateZipMap(Evaluation& op) {
  const FeatureRows scores(op);
  Datum maps = Datum::Sequence({});
  maps.keys = ClassLabels(op);
  Require(maps.keys.size() == scores.features, "it has ", maps.keys.size(), " labels for ", scores.features,
          " scores");
  for (int64_t row = 0; row < scores.count; ++row)
    maps.sequence.push_back(Tensor::FromDoubles(ElementType::kFloat32, {scores.features}, scores[row]));
  op.Set(0, std::move(maps));
}

constexpr Operator kEncoderOperators[] = {
    MlOperator("CategoryMapper", InferMapping, EvaluateMapping),
    MlOperator("LabelEncoder", InferMapping, EvaluateMapping),
    MlOperator("OneHotEncoder", InferOneHotEncoder, EvaluateOneHotEncoder),
    MlOperator(
        "ZipMap", [](Inference& op) { op.Set(0, {.kind = TypeKind::kOther}); }, EvaluateZipMap,
        [](const Op&) -> std::optional<double> { return 0; }),
};

}  // namespace

Tensor CategoriesOf(const Node& node) {
  const Operator* definition = FindOperator(node);
  if (definition && definition->evaluate == EvaluateOneHotEncoder) return OneHotCategories(Op(node));
  if (!definition || definition->evaluate != EvaluateMapping) return {};
  return DictionaryOf(Op(node), node.input(0)->type.element).keys;
}

OperatorFamily EncoderOperators() { return kEncoderOperators; }

}  // namespace graphweld
