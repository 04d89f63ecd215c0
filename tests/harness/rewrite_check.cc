#include "harness/rewrite_check.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <ranges>

#include "formats/model_file.h"
#include "graph/traversal.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

std::string TensorText(const Tensor& tensor) {
  std::vector<std::string> values;
  if (IsPlain(tensor.type()) && tensor.size() <= 64) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      values.push_back(IsFloat(tensor.type()) ? StrCat(tensor.DoubleAt(i)) : StrCat(tensor.IntAt(i)));
    }
  }
  return StrCat(NameOf(tensor.type()), ListText(tensor.dims()), "{", Join(values, ","), "}");
}

// Lists nodes depth first from the outputs, so that their stored order does not matter.
class Printer {
 public:
  std::string Print(const Graph& graph) {
    for (const Value* input : graph.inputs)
      names_[input->id] = graph.owner ? StrCat("t", count_++) : input->name;
    std::string text;
    std::vector<std::string> outputs;
    for (const Value* output : graph.outputs()) outputs.push_back(Name(output, text));
    for (const Node* node : SortedNodes(graph)) {
      if (IsUnused(*node)) PrintNode(*node, text);
    }
    return StrCat(text, "return ", Join(outputs, ", "), "\n");
  }

 private:
  std::string Name(const Value* value, std::string& text) {
    if (!value) return "_";
    if (value->is_constant()) return TensorText(value->constant);
    if (!names_.contains(value->id) && value->producer) PrintNode(*value->producer, text);
    return names_[value->id];
  }

  std::string AttributeText(const AttributeValue& value) {
    if (const auto* number = std::get_if<int64_t>(&value)) return StrCat(*number);
    if (const auto* number = std::get_if<float>(&value)) return StrCat(*number);
    if (const auto* word = std::get_if<std::string>(&value)) return *word;
    if (const auto* numbers = std::get_if<std::vector<int64_t>>(&value)) return ListText(*numbers);
    if (const auto* tensor = std::get_if<Tensor>(&value)) return TensorText(*tensor);
    if (const auto* body = std::get_if<Graph*>(&value)) return StrCat("{\n", Print(**body), "}");
    if (const auto* words = std::get_if<std::vector<std::string>>(&value)) return Join(*words, ",");
    std::string text;
    if (const auto* numbers = std::get_if<std::vector<float>>(&value)) {
      for (const float number : *numbers) text += StrCat(number, ",");
    }
    return text;
  }

  void PrintNode(const Node& node, std::string& text) {
    std::vector<std::string> inputs, outputs, attributes;
    for (const Value* input : node.inputs) inputs.push_back(Name(input, text));
    for (const Value* capture : Captures(node)) Name(capture, text);
    std::vector<Attribute> sorted = node.attributes;
    std::ranges::sort(sorted, {}, &Attribute::name);
    const Schema* schema = FindSchema(node.op, node.opset, node.domain);
    for (const Attribute& attribute : sorted) {
      if (schema && std::ranges::find(schema->defaults, Attribute{attribute.name, attribute.value}) !=
                        schema->defaults.end())
        continue;
      attributes.push_back(StrCat(attribute.name, "=", AttributeText(attribute.value)));
    }
    for (const Value* output : node.outputs)
      outputs.push_back(output ? names_[output->id] = StrCat("t", count_++) : "_");
    text += StrCat(Join(outputs, ", "), " = ", node.op,
                   attributes.empty() ? "" : StrCat("<", Join(attributes, ", "), ">"), "(",
                   Join(inputs, ", "), ")\n");
  }

  std::map<int, std::string> names_;
  int count_ = 0;
};

// The n-th symbol gets the size `first + n * step`. Integers are 0 or 1, which suits indices and masks.
std::vector<Datum> Inputs(const Model& model, int64_t first, int64_t step) {
  std::mt19937 random(first + step);
  std::map<std::string, int64_t> sizes;
  std::vector<Datum> inputs;
  for (const Value* input : model.graph().inputs) {
    Dims dims;
    for (const Expr& dim : input->type.shape.value_or(Shape{2, 3})) {
      dims.push_back(
          dim.is_constant()
              ? *dim.constant()
              : sizes.try_emplace(dim.ToString(), std::max<int64_t>(first + step * std::ssize(sizes), 1))
                    .first->second);
    }
    Tensor tensor(input->type.element, dims);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const auto draw = static_cast<double>(random() % 4001);
      tensor.SetDouble(i, IsFloat(tensor.type()) ? draw / 1000 - 2 : std::fmod(draw, 2));
    }
    inputs.emplace_back(tensor);
  }
  return inputs;
}

void CheckClose(const Tensor& expected, const Tensor& actual) {
  REQUIRE(NameOf(expected.type()) == NameOf(actual.type()));
  REQUIRE(ListText(expected.dims()) == ListText(actual.dims()));
  const std::vector<double> wanted = expected.ToDoubles(), found = actual.ToDoubles();
  double scale = 0;
  for (const double value : wanted) scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  const double tolerance = scale * (!IsFloat(expected.type())      ? 0
                                    : SizeOf(expected.type()) == 2 ? 2e-2
                                                                   : 1e-4);
  const auto [want, got] = std::ranges::mismatch(wanted, found, [&](double a, double b) {
    return a == b || std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b));
  });
  if (want != wanted.end())
    FAIL_CHECK(StrCat("element ", want - wanted.begin(), " is ", *got, ", not ", *want));
}

}  // namespace

Model TestModel(const std::string& text, int opset) {
  const bool bare = text[text.find_first_not_of(" \n")] == '(';
  return ParseModelText(bare ? StrCat("<ir_version: 10, opset_import: [\"\" : ", opset, "]> test ", text)
                             : text);
}

std::string CanonicalText(const Model& model) { return Printer().Print(model.graph()); }

std::string OperatorList(const Model& model) {
  std::vector<std::string> operators;
  for (const Node* node : AllNodes(model.graph())) operators.push_back(node->op);
  return Join(operators, " ");
}

void CheckSameOutputs(const Model& original, const Model& rewritten) {
  int runs = 0;
  std::string refusal;
  for (const auto& [first, step] : {std::pair(2, 1), {1, 0}, {4, 0}, {6, -1}}) {
    const std::vector<Datum> inputs = Inputs(original, first, step);
    std::vector<Datum> expected;
    try {
      expected = EvaluateModel(original, inputs);
    } catch (const Error& error) {
      refusal = error.what();  // Not every model takes every size.
      continue;
    }
    ++runs;
    const std::vector<Datum> actual = EvaluateModel(rewritten, inputs);
    REQUIRE(actual.size() == expected.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      REQUIRE(actual[i].sequence.size() == expected[i].sequence.size());
      if (expected[i].tensor) CheckClose(expected[i].tensor, actual[i].tensor);
      for (size_t k = 0; k < expected[i].sequence.size(); ++k)
        CheckClose(expected[i].sequence[k], actual[i].sequence[k]);
    }
  }
  if (runs == 0) FAIL_CHECK(StrCat("the original does not run: ", refusal));
}

Pipeline TestPipeline(const std::string& passes) {
  if (passes.empty()) return DefaultPipeline(2);
  std::vector<std::string> names;
  for (const auto name : std::views::split(passes, ',')) names.emplace_back(name.begin(), name.end());
  Pipeline pipeline = DefaultPipeline(3);
  KeepOnly(pipeline, names);
  return pipeline;
}

Model Rewritten(const Pipeline& pipeline, const std::string& text, int opset, bool portable) {
  const Model original = TestModel(text, opset);
  Model model = original.Clone();
  model.portable = portable;
  CHECK(RunPipeline(model, pipeline).runaways.empty());
  const std::string written = ModelText(model);
  INFO(written);
  CheckSameOutputs(original, ParseModelText(written));
  return model;
}

void CheckRewrite(const std::string& passes, const std::string& text, const std::string& expected,
                  int opset) {
  INFO(text);
  const Model model = Rewritten(TestPipeline(passes), text, opset);
  if (expected.find("=>") == std::string::npos) {
    CHECK(OperatorList(model) == expected);
  } else {
    CHECK(CanonicalText(model) == CanonicalText(TestModel(expected, opset)));
  }
}

void CheckUnchanged(const std::string& passes, const std::string& text, int opset) {
  INFO(text);
  Model model = TestModel(text, opset);
  const std::string before = CanonicalText(model);
  RunPipeline(model, TestPipeline(passes));
  CHECK(CanonicalText(model) == before);
}

}  // namespace graphweld
