#include "executor/plan_check.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "executor/session.h"
#include "formats/model_file.h"
#include "graph/editor.h"
#include "ops/infer/inference.h"
#include "ops/reference/interpreter.h"
#include "support/integers.h"

namespace graphweld {
namespace {

Tensor Sample(const Type& type, std::mt19937& random, bool positive = false) {
  const Dims dims = type.StaticDims().value();
  std::vector<double> values(CheckedProduct(dims));
  std::normal_distribution<double> normal;
  for (double& value : values) {
    const unsigned choices = type.element == ElementType::kBool ? 2 : 4;
    value = IsFloat(type.element) ? normal(random) : static_cast<double>(random() % choices);
    if (positive) value = 0.5 + std::abs(value);
  }
  return Tensor::FromDoubles(type.element, dims, values);
}

void CheckTensor(const Tensor& actual, const Tensor& expected, double tolerance) {
  REQUIRE(actual.type() == expected.type());
  REQUIRE(actual.dims() == expected.dims());
  if (!IsFloat(expected.type())) {
    CHECK(actual == expected);
    return;
  }
  const std::vector<double> got = actual.ToDoubles(), wanted = expected.ToDoubles();
  double scale = 0, worst = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isfinite(wanted[i])) scale = std::max(scale, std::abs(wanted[i]));
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    worst = std::isnan(got[i] - wanted[i]) ? INFINITY : std::max(worst, std::abs(got[i] - wanted[i]));
  }
  CHECK(worst <= tolerance * scale);
}

Model WithOpenDimensions(const Model& model) {
  Model open = model.Clone();
  for (Value* input : open.graph().inputs) {
    if (input->declared.shape) std::ranges::generate(*input->declared.shape, [] { return Expr::Unknown(); });
  }
  InferModel(open);
  return open;
}

}  // namespace

Model ModelWithWeights(const std::string& text, int opset) {
  const bool has_header = text.at(text.find_first_not_of(" \n")) == '<';
  Model model = ParseModelText(
      has_header ? text : StrCat("<ir_version: 10, opset_import: [\"\": ", opset, "]>\n", text));
  std::mt19937 random(7);
  Editor editor(model);
  std::erase_if(model.graph().inputs, [&](Value* input) {
    if (!input->name.starts_with("w") || !IsFloat(input->type.element)) return false;
    const Tensor weights = Sample(input->type, random, input->name.starts_with("wp"));
    editor.ReplaceAllUses(*input, *editor.AddConstant(weights, input->name));
    return true;
  });
  editor.Commit();
  InferModel(model);
  return model;
}

std::vector<Datum> SampleInputs(const Model& model, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Datum> inputs;
  for (const Value* input : model.graph().inputs) inputs.emplace_back(Sample(input->type, random));
  return inputs;
}

void CheckAgreement(const std::vector<Datum>& actual, const std::vector<Datum>& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t output = 0; output < actual.size(); ++output) {
    CAPTURE(output);
    CheckTensor(actual[output].tensor, expected[output].tensor, tolerance);
    REQUIRE(actual[output].sequence.size() == expected[output].sequence.size());
    for (size_t i = 0; i < actual[output].sequence.size(); ++i) {
      CheckTensor(actual[output].sequence[i], expected[output].sequence[i], tolerance);
    }
  }
}

std::string KernelsOf(const Plan& plan) {
  std::vector<std::string> kernels;
  for (const StepInfo& step : plan.steps()) kernels.push_back(step.kernel);
  return Join(kernels, " ");
}

std::string CheckPlans(const Model& model, const std::vector<Datum>& inputs, double tolerance,
                       const KernelChoices& choices) {
  const std::vector<Datum> expected = EvaluateModel(model, inputs);
  std::string kernels;
  for (const kernels::Target target : kernels::SupportedTargets()) {
    for (const int level : {0, 2}) {
      Plan plan(model, inputs, {1, target, level, choices});
      plan.Execute(inputs);  // The run that is checked finds the arena dirty.
      const std::vector<Datum> outputs = plan.Run(inputs);
      kernels = KernelsOf(plan);
      INFO(kernels::TargetName(target), " at level ", level, ": ", kernels);
      CheckAgreement(outputs, expected, tolerance);
      if (level > 0) CheckAgreement(Plan(model, inputs, {3, target, level, choices}).Run(inputs), outputs, 0);
    }
  }
  INFO("in a session");
  CheckAgreement(Session(WithOpenDimensions(model), {.choices = choices}).Run(inputs), expected, tolerance);
  return kernels;
}

std::string CheckPlans(const std::string& text, double tolerance) {
  INFO(text);
  const Model model = ModelWithWeights(text);
  return CheckPlans(model, SampleInputs(model), tolerance);
}

}  // namespace graphweld
