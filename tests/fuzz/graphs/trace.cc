#include "fuzz/graphs/trace.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "fuzz/graphs/random.h"
#include "graph/traversal.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/op.h"
#include "support/error.h"
#include "verify/agreement.h"

namespace graphweld::fuzz {
namespace {

constexpr int kNoisyRuns = 12;
constexpr double kMaskMagnitude = 5e3;

// A few units in the last place. Attributes and some rules' constants are float32 in any model.
double NoiseOf(ElementType type) {
  return type == ElementType::kBfloat16  ? 1.0 / 128
         : type == ElementType::kFloat16 ? 1.0 / 512
         : type == ElementType::kFloat32 ? 2e-6
                                         : 1e-7;
}

Tensor Perturbed(const Tensor& tensor, Random& random) {
  if (!tensor || !IsFloat(tensor.type())) return tensor;
  std::vector<double> values = tensor.ToDoubles();
  double scale = 0;
  for (const double value : values)
    scale = std::max(scale, std::abs(value) < kMaskMagnitude ? std::abs(value) : 0);
  for (double& value : values) {
    if (std::isfinite(value))
      value += std::max(scale, std::abs(value)) * NoiseOf(tensor.type()) * random.Real(-1, 1);
  }
  return Tensor::FromDoubles(tensor.type(), tensor.dims(), values);
}

// Expressions that are equal must have equal values, within their range.
class Bindings {
 public:
  bool Fit(const std::vector<Expr>& expressions, const std::vector<int64_t>& values) {
    return std::ranges::equal(expressions, values, [&](const Expr& expression, int64_t value) {
      const auto found = std::ranges::find(bound_, expression, &std::pair<Expr, int64_t>::first);
      if (found != bound_.end()) return found->second == value;
      bound_.emplace_back(expression, value);
      return expression.Range().low <= value && value <= expression.Range().high;
    });
  }

 private:
  std::vector<std::pair<Expr, int64_t>> bound_;
};

}  // namespace

Trace::Trace(const Model& model, const std::vector<Datum>& inputs)
    : model_(model), inputs_(inputs), values_(Run(0)), outputs_(OutputsIn(values_)) {}

std::vector<Datum> Trace::Run(uint64_t noise_seed) const {
  Random random(noise_seed);
  std::vector<Datum> values(model_.value_count());
  const auto store = [&](const Value* value, Datum datum) {
    if (noise_seed != 0) datum.tensor = Perturbed(datum.tensor, random);
    if (value) values[value->id] = std::move(datum);
  };
  for (const Value* constant : model_.Constants()) values[constant->id] = constant->constant;
  for (size_t i = 0; i < inputs_.size(); ++i) store(model_.graph().inputs[i], inputs_[i]);
  for (const Node* node : SortedNodes(model_.graph())) {
    std::vector<Datum> operands;
    for (const Value* input : node->inputs) operands.push_back(input ? values[input->id] : Datum());
    const std::vector<Datum> results =
        EvaluateNode(model_, *node, operands, [&](const Value& value) { return values[value.id]; });
    for (size_t i = 0; i < results.size(); ++i) store(node->outputs[i], results[i]);
  }
  return values;
}

std::vector<Datum> Trace::OutputsIn(const std::vector<Datum>& values) const {
  std::vector<Datum> outputs;
  for (const Value* output : model_.graph().outputs()) outputs.push_back(values[output->id]);
  return outputs;
}

bool Trace::IsAssumed() const {
  for (const Value* input : model_.graph().inputs) {
    for (int axis = 0; axis < input->type.rank(); ++axis) {
      if (values_[input->id].tensor.dims()[axis] < input->type.dim(axis).Range().low) return false;
    }
  }
  for (const Node* node : SortedNodes(model_.graph())) {
    if (!node->Is("Reshape") || !node->input(1)->type.elements) continue;
    const std::vector<int64_t> target = values_[node->input(1)->id].tensor.ToInts();
    for (size_t axis = 0; axis < target.size(); ++axis) {
      const bool computed = !(*node->input(1)->type.elements)[axis].is_constant();
      if (computed && target[axis] == 0 && values_[node->output()->id].tensor.dims()[axis] != 0) return false;
    }
  }
  return true;
}

bool Trace::MeetsQuirk() const {
  return std::ranges::any_of(AllNodes(model_.graph()), [&](const Node* node) {
    if (!node->input(0)) return false;
    const Tensor& x = values_[node->input(0)->id].tensor;
    if (node->op == "Attention") {
      const bool causal = Op(*node).Int("is_causal") != 0;
      if (causal && !node->input(4) && x && x.dims()[x.dims().size() - 2] == 1) return true;
      return Op(*node).Float("softcap") != 0 && (node->input(3) || causal);
    }
    if (node->op == "MatMul" || node->op == "Gemm") return x && x.size() == 0;  // It mishandles an empty sum.
    const bool integers = !IsFloat(node->input(0)->type.element);
    if (node->op == "Resize") return integers && Op(*node).String("mode") != "nearest";
    if (node->op == "Pow" && integers && x) {
      return std::ranges::count(x.ToDoubles(), 0) > 0 &&
             std::ranges::any_of(values_[node->input(1)->id].tensor.ToDoubles(),
                                 [](double e) { return e < 0; });
    }
    if (node->op == "MaxPool" && integers && node->output(1)) return true;
    if (node->op.ends_with("MaxPool")) return std::ranges::count(x.ToDoubles(), -HUGE_VAL) > 0;
    if (!node->op.starts_with("Reduce") && !node->op.starts_with("Arg")) return false;
    return (x && x.size() == 0) || (node->op == "ReduceLogSumExp" && integers);
  });
}

std::string Trace::InferenceFault() const {
  Bindings bindings;
  for (int id = 0; id < model_.value_count(); ++id) {
    const Value& value = model_.value(id);
    const Type& type = value.type;
    const Tensor& tensor = values_[id].tensor;
    if (!tensor) continue;
    const bool fits = (type.element == ElementType::kUnknown || type.element == tensor.type()) &&
                      (!type.shape || bindings.Fit(*type.shape, tensor.dims())) &&
                      (!type.elements || bindings.Fit(*type.elements, tensor.ToInts()));
    if (!fits) {
      return StrCat(value.name, " is ", Type::Of(tensor).ToString(), ", but was inferred as ",
                    type.ToString(), type.elements ? StrCat(" = ", ShapeText(*type.elements)) : "");
    }
  }
  return "";
}

std::string Trace::Difference(const std::vector<Datum>& actual, bool exact) const {
  if (actual.size() != outputs_.size()) return "the number of outputs differs";
  const Tolerance tolerance = exact ? Tolerance{0, 0} : ToleranceFor(model_);
  for (size_t i = 0; i < actual.size(); ++i) {
    const Agreement agreement = Compare(outputs_[i], actual[i], tolerance);
    if (!agreement.holds()) return StrCat(model_.graph().outputs()[i]->name, ": ", agreement.difference);
  }
  return "";
}

bool Trace::IsCorrectlyRounded() const {
  static const std::set<std::string> kOperators = {"Abs",     "Add",  "Cast", "Ceil", "Div",  "Floor",
                                                   "Greater", "Less", "Mul",  "Neg",  "Relu", "Sub"};
  const auto is_wide_and_finite = [](const Datum& value) {
    if (!value.tensor || !IsFloat(value.tensor.type())) return true;
    return SizeOf(value.tensor.type()) >= 4 &&
           std::ranges::all_of(value.tensor.ToDoubles(), [](double number) {
             return number == 0 || std::isnormal(static_cast<float>(number));
           });
  };
  return std::ranges::all_of(AllNodes(model_.graph()),
                             [](const Node* node) { return kOperators.contains(node->op); }) &&
         std::ranges::all_of(values_, is_wide_and_finite);
}

bool Trace::IsIllConditioned() const {
  for (const Datum& value : values_) {
    if (!value.tensor || !IsFloat(value.tensor.type())) continue;
    // Minus infinity is what masks are made of.
    if (!std::ranges::all_of(value.tensor.ToDoubles(), [](double number) { return number < HUGE_VAL; }))
      return true;
  }
  for (int run = 1; run <= kNoisyRuns; ++run) {
    try {
      if (!Difference(OutputsIn(Run(run)), false).empty()) return true;
    } catch (const Error&) {
      return true;  // A shape depends on a rounded number.
    }
  }
  return false;
}

}  // namespace graphweld::fuzz
