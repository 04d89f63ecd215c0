// ONNX Runtime's products of integers: with floats as the result, or quantized again.
#include "ops/microsoft/family.h"

namespace graphweld {
namespace {

// One scale for the whole of B, or one for each of its columns.
void RequireColumnScales(const Value* scale, const Value* b) {
  if (scale->type.rank() < 1 || b->type.rank() < 2) return;
  const Expr &count = scale->type.dim(-1), &columns = b->type.dim(-1);
  if (!ProvenDifferent(count, 1) || !ProvenDifferent(count, columns)) return;
  Fail(ErrorKind::kInput, "its weights' scale has shape ", ShapeText(*scale->type.shape), ", but they have ",
       columns.ToString(), " columns");
}

void ExpandMatMulIntegerToFloat(Expansion& op) {
  op.Set(0, MultiplyAndScale(op, {op.input(0), op.input(2), op.input(4), op.input(1), op.input(3),
                                  op.input(5), op.input(6)}));
}

void ExpandDynamicQuantizeMatMul(Expansion& op) {
  const Node* a = op.MakeNode("DynamicQuantizeLinear", {op.input(0)}, {}, 3);
  op.Set(0, MultiplyAndScale(op, {a->output(0), a->output(1), a->output(2), op.input(1), op.input(2),
                                  op.input(3), op.input(4)}));
}

// The addend of QGemm counts in steps of the product.
Value* DequantizedAddend(Expansion& op, Value* addend, Value* step) {
  if (addend->type.rank() == 1 && ProvenLess(1, addend->type.dim(0)))
    return op.Make("DequantizeLinear", {addend, step}, {{"axis", int64_t{0}}});
  return op.Make("Mul", {op.Cast(addend, KnownElement(step)), step});
}

void ExpandQGemm(Expansion& op) {
  Value* a = op.Make("DequantizeLinear", {op.input(0), op.input(1), op.input(2)});
  const int64_t columns = op.Int("transB") != 0 ? 0 : 1;
  Value* b = op.Make("DequantizeLinear", {op.input(3), op.input(4), op.input(5)}, {{"axis", columns}});
  Value* addend = nullptr;
  if (op.HasInput(6))
    addend = DequantizedAddend(op, op.input(6),
                               op.Times(op.Make("Mul", {op.input(1), op.input(4)}), op.Float("alpha")));
  Value* y = op.Make("Gemm", {a, b, addend}, op.Given({"alpha", "transA", "transB"}));
  op.Set(0, op.HasInput(7) ? op.Make("QuantizeLinear", {y, op.input(7), op.input(8)}) : y);
}

// Weights of [direction, input, gates], with parameters for each direction and perhaps each gate, as LSTM's.
Value* DequantizedGates(Expansion& op, Value* weights, Value* scale, Value* zero_point) {
  const auto spread = [&](Value* parameter) {
    return op.Reshape(op.Cast(parameter, ElementType::kFloat32), {KnownSize(weights, 0), 1, -1});
  };
  Value* centred = op.Make("Sub", {op.Cast(weights, ElementType::kFloat32), spread(zero_point)});
  return op.Transpose(op.Make("Mul", {centred, spread(scale)}), {0, 2, 1});
}

// ONNX Runtime also rounds the inputs and each step's state to 8 bits, which LSTM cannot express.
void ExpandDynamicQuantizeLstm(Expansion& op) {
  std::vector<Value*> inputs(op.node().inputs.begin(), op.node().inputs.begin() + 8);
  inputs[1] = DequantizedGates(op, inputs[1], op.input(8), op.input(9));
  inputs[2] = DequantizedGates(op, inputs[2], op.input(10), op.input(11));
  const Node* lstm = op.MakeNode("LSTM", std::move(inputs), op.node().attributes, op.output_count());
  for (int i = 0; i < op.output_count(); ++i) op.Set(i, lstm->output(i));
}

constexpr Operator kQuantizedProductOperators[] = {
    MicrosoftOperator(
        "DynamicQuantizeLSTM", ExpandDynamicQuantizeLstm,
        {"X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point",
         "Y? Y_h? Y_c?",
         "activation_alpha:floats? activation_beta:floats? activations:strings? clip:float? "
         "direction:string? hidden_size:int? input_forget:int?"},
        kQuantization),
    MicrosoftOperator("DynamicQuantizeMatMul", ExpandDynamicQuantizeMatMul,
                      {"A B b_scale b_zero_point? bias?", "Y"}, kQuantization),
    MicrosoftOperator("MatMulIntegerToFloat", ExpandMatMulIntegerToFloat,
                      {"A B a_scale b_scale a_zero_point? b_zero_point? bias?", "Y"}, kQuantization),
    MicrosoftOperator("QGemm", ExpandQGemm,
                      {"A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?", "Y",
                       "alpha=1.0 transA=0 transB=0"},
                      kQuantization),
};

}  // namespace

Value* MultiplyAndScale(Expansion& op, const ScaledProduct& product) {
  constexpr ElementType kWide = ElementType::kFloat32;  // The sums would overflow half precision.
  RequireColumnScales(product.b_scale, product.b);
  Value* sums = op.Make("MatMulInteger", {product.a, product.b, product.a_zero_point, product.b_zero_point});
  Value* step = op.Make("Mul", {op.Cast(product.a_scale, kWide), op.Cast(product.b_scale, kWide)});
  Value* scaled = op.Make("Mul", {op.Cast(sums, kWide), step});
  return op.Plus(op.Cast(scaled, KnownElement(product.b_scale)), product.bias);
}

OperatorFamily QuantizedProductOperators() { return kQuantizedProductOperators; }

}  // namespace graphweld
