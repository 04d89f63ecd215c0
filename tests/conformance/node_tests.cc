// All of ONNX's node tests, read from the installed Python package.
#include <doctest/doctest.h>
#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "executor/plan.h"
#include "formats/model_file.h"
#include "formats/tensor_file.h"
#include "graph/editor.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/reference/blocks.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "passes/pipeline/pipeline.h"
#include "proto/export.h"
#include "proto/model_message.h"
#include "support/tensor_elements.h"
#include "support/text.h"
#include "verify/agreement.h"

namespace graphweld {
namespace {

struct NodeTest {
  Model model;
  std::vector<Datum> inputs, outputs;
};

bool IsValid(const Model& model) {
  ModelMessage message = ExportModel(model);
  message.InlineAll();
  try {
    onnx::checker::check_model(message.proto(), /*full_check=*/true);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

Model Optimized(Model model) {
  CHECK(RunPipeline(model, DefaultPipeline(2)).runaways.empty());
  return model;
}

// Operators that have a definition, on tensors of numbers or on strings that they take, with results that do
// not depend on a generator of random numbers.
bool MustRun(const Model& model, const std::string& name) {
  const std::vector<Node*> nodes = AllNodes(model.graph());
  const bool takes_strings =
      std::ranges::all_of(nodes, [](const Node* node) { return HasTrait(*node, kTakesStrings); });
  const auto has_kernels = [&](const Type& type) {
    return type.is_tensor() && (takes_strings || IsNumeric(type.element));
  };
  const auto is_defined = [](const Node* node) { return IsUnderstood(*node) && node->op != "ImageDecoder"; };
  const auto is_random = [&](const char* word) { return name.find(word) != std::string::npos; };
  return std::ranges::all_of(model.graph().inputs, has_kernels, &Value::declared) &&
         std::ranges::all_of(model.graph().output_declarations, has_kernels, &OutputDeclaration::declared) &&
         std::ranges::all_of(nodes, is_defined) &&
         std::ranges::none_of(std::array{"bernoulli", "random", "training_dropout"}, is_random);
}

std::vector<Datum> Tensors(const std::string& stem, size_t count) {
  std::vector<Datum> tensors;
  while (tensors.size() < count) tensors.emplace_back(LoadTensor(StrCat(stem, tensors.size(), ".pb")));
  return tensors;
}

// The bits of a NaN and the sign of a zero are no part of a result.
Datum Widened(const Datum& datum) {
  return IsNarrowFloat(datum.tensor.type()) ? Converted(datum.tensor, ElementType::kFloat64) : datum;
}

void CheckOutputs(const char* way, const NodeTest& test, const Model& model,
                  const std::vector<Datum>& actual) {
  REQUIRE(actual.size() == test.outputs.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    const Type& inferred = model.graph().outputs()[i]->type;
    INFO(std::string(way), ", output ", i, ", inferred as ", inferred.ToString());
    const bool is_narrow = SizeOf(test.outputs[i].tensor.type()) == 2;
    CHECK(
        Compare(Widened(test.outputs[i]), Widened(actual[i]), {.rtol = is_narrow ? 1e-2 : 2e-4}).difference ==
        "");
    CHECK(!Contradicts(inferred, Type::Of(test.outputs[i].tensor)));
  }
}

Model WithOpenDimensions(Model model) {
  for (Value* input : model.graph().inputs) {
    for (int axis = 0; axis < input->declared.rank(); ++axis) {
      Expr& dim = (*input->declared.shape)[axis];
      if (dim != 0) dim = Expr::Symbol(StrCat(input->name, axis));
    }
  }
  return model;
}

Model WithConstantInputs(const NodeTest& test) {
  Model model = test.model.Clone();
  Editor editor(model);
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    editor.ReplaceAllUses(*model.graph().inputs[i],
                          *editor.AddConstant(test.inputs[i].tensor, StrCat("constant", i)));
  }
  editor.Commit();
  return model;
}

void CheckRuns(const NodeTest& test) {
  CheckOutputs("reference", test, test.model, EvaluateModel(test.model, test.inputs));
  for (const int level : {0, 2}) {
    CheckOutputs("plan", test, test.model, Plan(test.model, test.inputs, {.level = level}).Run(test.inputs));
  }
  const Model open = Optimized(WithOpenDimensions(test.model.Clone()));
  CheckOutputs("with open dimensions", test, open, EvaluateModel(open, test.inputs));
  const Model folded = Optimized(WithConstantInputs(test));
  CheckOutputs("with constant inputs", test, folded, EvaluateModel(folded, test.inputs));
}

TEST_CASE("every node test optimizes to a valid model, and those of released operators run") {
  int runs = 0;
  for (const auto& folder :
       std::set<std::filesystem::path>(std::filesystem::directory_iterator(ONNX_NODE_TESTS), {})) {
    const std::string name = folder.filename(), data = folder / "test_data_set_0";
    INFO(name);
    const auto check = [&] {
      NodeTest test{LoadModel(folder / "model.onnx")};
      CHECK((IsValid(Optimized(test.model.Clone())) || !IsValid(test.model)));
      if (!MustRun(test.model, name)) return;
      test.inputs = Tensors(data + "/input_", test.model.graph().inputs.size());
      test.outputs = Tensors(data + "/output_", test.model.graph().outputs().size());
      CheckRuns(test);
      ++runs;
    };
    CHECK_NOTHROW(check());
  }
  CHECK(runs > 1600);
}

void CheckWholeModel(const std::filesystem::path& folder) {
  NodeTest test{LoadModel(folder / "model.onnx")};
  const std::string data = folder / "test_data_set_0";
  const Graph& graph = test.model.graph();
  test.inputs.resize(graph.inputs.size());
  for (NamedDatum& given : LoadInputs(graph, data))
    test.inputs[std::ranges::find(graph.inputs, given.name, &Value::name) - graph.inputs.begin()] =
        given.datum;
  test.outputs = Tensors(data + "/output_", graph.outputs().size());
  CheckOutputs("reference", test, test.model, EvaluateModel(test.model, test.inputs));
  CheckOutputs("plan", test, test.model, Plan(test.model, test.inputs, {}).Run(test.inputs));
  for (const int opset : {0, 21}) {
    Model result = test.model.Clone();
    Pipeline pipeline = DefaultPipeline(2);
    pipeline.opset = opset;
    RunPipeline(result, pipeline);
    CHECK((IsValid(result) || !IsValid(test.model)));
    CheckOutputs(opset ? "raised" : "optimized", test, result, EvaluateModel(result, test.inputs));
  }
}

TEST_CASE("the tests of whole models run, as they are and raised, apart from those that train") {
  int runs = 0;
  for (const char* suite : {"pytorch-converted", "pytorch-operator", "simple"}) {
    for (const auto& entry :
         std::filesystem::directory_iterator(std::filesystem::path(ONNX_NODE_TESTS).parent_path() / suite)) {
      const std::string name = entry.path().filename();
      if (name.starts_with("test_gradient")) continue;
      INFO(name);
      CHECK_NOTHROW(CheckWholeModel(entry.path()));
      ++runs;
    }
  }
  CHECK(runs > 130);
}

}  // namespace
}  // namespace graphweld
