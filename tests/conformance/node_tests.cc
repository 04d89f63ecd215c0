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

// Released operators on numeric tensors, with results that do not depend on a generator of random numbers.
bool MustRun(const Model& model, const std::string& name) {
  const auto is_numeric = [](const Type& type) { return type.is_tensor() && IsNumeric(type.element); };
  const auto is_standard = [](const Node* node) { return node->is_standard() && node->op != "ImageDecoder"; };
  const auto is_random = [&](const char* word) { return name.find(word) != std::string::npos; };
  return std::ranges::all_of(model.graph().inputs, is_numeric, &Value::declared) &&
         std::ranges::all_of(model.graph().output_declarations, is_numeric, &OutputDeclaration::declared) &&
         std::ranges::all_of(AllNodes(model.graph()), is_standard) &&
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
  CHECK(runs > 1300);
}

}  // namespace
}  // namespace graphweld
