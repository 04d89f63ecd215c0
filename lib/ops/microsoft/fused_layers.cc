// ONNX Runtime's activations, and its products and convolutions with an activation or a transposition.
#include <algorithm>
#include <numeric>

#include "ops/microsoft/family.h"

namespace graphweld {
namespace {

void ExpandGelu(Expansion& op) { op.Set(0, op.Make("Gelu", {op.Plus(op.input(0), op.input(1))})); }

void ExpandFastGelu(Expansion& op) {
  op.Set(0, op.Make("Gelu", {op.Plus(op.input(0), op.input(1))}, {{"approximate", "tanh"}}));
}

void ExpandQuickGelu(Expansion& op) {
  Value* gate = op.Make("Sigmoid", {op.Times(op.input(0), op.Float("alpha"))});
  op.Set(0, op.Make("Mul", {op.input(0), gate}));
}

// transBatch moves the first axis to just before the last; trans then swaps the last two.
Value* ArrangedFactor(Expansion& op, Value* factor, bool transposes, bool transposes_batch) {
  if (!transposes && !transposes_batch) return factor;
  const int rank = KnownRank(factor);
  if (rank < 2) return factor;
  Dims permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  if (transposes_batch) std::rotate(permutation.begin(), permutation.begin() + 1, permutation.end() - 1);
  if (transposes) std::swap(permutation[rank - 2], permutation[rank - 1]);
  return op.Transpose(factor, permutation);
}

void ExpandFusedMatMul(Expansion& op) {
  Value* a = ArrangedFactor(op, op.input(0), op.Int("transA") != 0, op.Int("transBatchA") != 0);
  Value* b = ArrangedFactor(op, op.input(1), op.Int("transB") != 0, op.Int("transBatchB") != 0);
  op.Set(0, op.Times(op.Make("MatMul", {a, b}), op.Float("alpha")));
}

// Applies the activation that the node names. `parameters` are its attributes, such as alpha.
Value* Activated(Expansion& op, Value* x, std::vector<Attribute> parameters) {
  constexpr std::string_view kActivations[] = {"Elu",      "HardSigmoid", "HardSwish",      "LeakyRelu",
                                               "Relu",     "Selu",        "Sigmoid",        "Softplus",
                                               "Softsign", "Tanh",        "ThresholdedRelu"};
  const std::string name = op.String("activation");
  if (name.empty()) return x;
  if (std::ranges::count(kActivations, name) == 0)
    Fail(ErrorKind::kUnsupported, "the activation ", name, " is not supported");
  return op.Make(name, {x}, std::move(parameters));
}

void ExpandFusedGemm(Expansion& op) {
  Value* product = op.Make("Gemm", op.node().inputs, op.Given({"alpha", "beta", "transA", "transB"}));
  std::vector<Attribute> parameters = op.Given({"activation_alpha", "activation_beta", "activation_gamma"});
  for (Attribute& parameter : parameters) parameter.name.erase(0, parameter.name.find('_') + 1);
  op.Set(0, Activated(op, product, std::move(parameters)));
}

void ExpandFusedConv(Expansion& op) {
  Value* y = op.Make("Conv", {op.input(0), op.input(1), op.input(2)},
                     op.Given({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  y = op.Plus(y, op.input(3));
  const std::string name = op.String("activation");
  const std::vector<double> given = op.FindFloats("activation_params").value_or(std::vector<double>());
  const size_t count = name == "Clip" || name == "HardSigmoid" ? 2 : name == "LeakyRelu" ? 1 : 0;
  Require(given.size() >= count, name, " needs ", count, " activation_params");
  if (name == "Clip") return op.Set(0, op.Make("Clip", {y, op.Number(given[0], y), op.Number(given[1], y)}));
  std::vector<Attribute> parameters;
  for (size_t i = 0; i < count; ++i)
    parameters.push_back({i == 0 ? "alpha" : "beta", static_cast<float>(given[i])});
  op.Set(0, Activated(op, y, std::move(parameters)));
}

constexpr OperatorSignature kFusedMatMul = {"A B", "Y",
                                            "alpha=1.0 transA=0 transB=0 transBatchA=0 transBatchB=0"};

constexpr Operator kFusedLayerOperators[] = {
    MicrosoftOperator("BiasGelu", ExpandGelu, {"A B", "C"}),
    MicrosoftOperator("FastGelu", ExpandFastGelu, {"X bias?", "Y"}),
    MicrosoftOperator(
        "FusedConv", ExpandFusedConv,
        {"X W B? Z?", "Y",
         "activation:string? activation_params:floats? auto_pad:string? dilations:ints? group:int? "
         "kernel_shape:ints? pads:ints? strides:ints?"}),
    MicrosoftOperator(
        "FusedGemm", ExpandFusedGemm,
        {"A B C?", "Y",
         "activation:string? activation_alpha:float? activation_beta:float? activation_gamma:float? "
         "alpha:float? beta:float? transA:int? transB:int?"}),
    MicrosoftOperator("FusedMatMul", ExpandFusedMatMul, kFusedMatMul),
    MicrosoftOperator("Gelu", ExpandGelu, {"X", "Y"}),
    MicrosoftOperator("QuickGelu", ExpandQuickGelu, {"X", "Y", "alpha=1.702"}),
    MicrosoftOperator("TransposeMatMul", ExpandFusedMatMul, kFusedMatMul),
};

}  // namespace

OperatorFamily FusedLayerOperators() { return kFusedLayerOperators; }

}  // namespace graphweld
