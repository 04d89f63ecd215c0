#include "executor/lower/product/epilogue.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "executor/lower/activations.h"
#include "ops/schema/parameters.h"
#include "support/text.h"

namespace graphweld {
namespace {

// The order in which the result of a Reshape or Transpose lies, if its operand is dense in `order`.
std::optional<AxisOrder> OrderAfter(const Node& node, const AxisOrder& order) {
  const bool reshapes =
      node.Is("Reshape") || node.Is("Flatten") || node.Is("Squeeze") || node.Is("Unsqueeze");
  if (!reshapes && !node.Is("Transpose")) return std::nullopt;
  const Dims dims = DimsOf(*node.input(0));
  const View before = {.dims = dims, .strides = StridesFor(dims, order)};
  if (!reshapes) {
    const std::vector<int64_t> permutation = PermutationOf(Op(node), before.rank());
    AxisOrder after;
    for (int axis : order) after.push_back(std::ranges::find(permutation, axis) - permutation.begin());
    return after;
  }
  const std::optional<Dims> target = node.output()->type.StaticDims();
  const std::optional<View> after = target ? before.Reshaped(*target) : std::nullopt;
  if (!after) return std::nullopt;
  return after->Order();
}

bool HasRows(const OrderedValue& ordered, int64_t columns) {
  return !ordered.order.empty() && DimsOf(*ordered.value)[ordered.order.back()] == columns;
}

bool TakeAddendOf(const OrderedValue& sum, const Value& operand, kernels::EpilogueParts parts,
                  Epilogue& epilogue) {
  if (!HasRows(sum, epilogue.columns)) return false;
  const int column_axis = sum.order.back() - (sum.value->type.rank() - operand.type.rank());
  const bool is_row = column_axis >= 0 && DimsOf(operand)[column_axis] == epilogue.columns &&
                      operand.type.StaticSize() == epilogue.columns;
  if ((parts & kernels::kFusesBias) && !epilogue.bias && is_row) {
    epilogue.bias = &operand;
  } else if ((parts & kernels::kFusesResidual) && !epilogue.residual &&
             SameShape(operand.type, sum.value->type)) {
    epilogue.residual = {&operand, sum.order};
  } else {
    return false;
  }
  return true;
}

// Each Take does nothing when the next node is not of its kind.
class EpilogueMatcher {
 public:
  EpilogueMatcher(const Lowering& lowering, Views views, Epilogue& epilogue)
      : lowering_(lowering), views_(views), epilogue_(epilogue) {
    SkipViews();
  }

  void TakeBiasAndResidual(kernels::EpilogueParts parts) {
    while (const Value* operand = NextOperand("Add")) {
      if (!TakeAddendOf(next_, *operand, parts, epilogue_)) return;
      Advance({next_.value->SoleUser()});
    }
  }

  void TakeActivation() {
    const std::optional<ActivationMatch> match = MatchActivation(lowering_, *next_.value);
    if (!match) return;
    epilogue_.activation = match->activation;
    Advance(match->nodes);
  }

  void TakeScalar(std::string_view op, float& scalar) {
    const std::optional<float> operand = FloatScalarOf(NextOperand(op));
    if (!operand || !std::isfinite(*operand)) return;
    scalar = *operand;
    Advance({next_.value->SoleUser()});
  }

  void TakeMatrix(std::string_view op, OrderedValue& matrix) {
    const Value* operand = NextOperand(op);
    if (!operand || !HasRows(next_, epilogue_.columns) || !SameShape(operand->type, next_.value->type))
      return;
    matrix = {operand, next_.order};
    Advance({next_.value->SoleUser()});
  }

 private:
  // The views are absorbed only if something after them is.
  void SkipViews() {
    next_ = epilogue_.result;
    skipped_.clear();
    while (const Node* reader = views_ == Views::kFollow ? lowering_.SoleReader(*next_.value) : nullptr) {
      const std::optional<AxisOrder> order = OrderAfter(*reader, next_.order);
      if (!order) break;
      next_ = {reader->output(), *order};
      skipped_.push_back(reader);
    }
  }

  // The other operand of the next node, if that is this binary operator, keeps the shape, and can run now.
  const Value* NextOperand(std::string_view op) const {
    const Node* reader = lowering_.SoleReader(*next_.value);
    if (!reader || reader->inputs.size() != 2 || !(reader->Is(op) || (op == "Add" && reader->Is("Sum"))))
      return nullptr;
    const Value* other = reader->input(reader->input(0) == next_.value ? 1 : 0);
    return SameShape(next_.value->type, reader->output()->type) && lowering_.IsReady(*other) ? other
                                                                                             : nullptr;
  }

  void Advance(const std::vector<const Node*>& nodes) {
    epilogue_.nodes.insert(epilogue_.nodes.end(), skipped_.begin(), skipped_.end());
    epilogue_.nodes.insert(epilogue_.nodes.end(), nodes.begin(), nodes.end());
    epilogue_.result = {nodes.back()->output(), next_.order};
    SkipViews();
  }

  const Lowering& lowering_;
  Views views_;
  Epilogue& epilogue_;
  OrderedValue next_;  // The result, after the views in `skipped_`.
  std::vector<const Node*> skipped_;
};

}  // namespace

bool Epilogue::TakeAddend(const Value& operand, kernels::EpilogueParts parts) {
  return TakeAddendOf(result, operand, parts, *this);
}

std::string Epilogue::Suffix() const {
  const bool activates = activation != kernels::Activation();
  return StrCat(residual ? "+add" : "", activates ? "+" : "", NameOf(activation),
                scale != 1 || shift != 0 ? "+scale" : "", gate ? "+gate" : "", addend ? "+add" : "");
}

void Epilogue::Absorb(Lowering& lowering) const {
  for (const Node* node : nodes) lowering.Absorb(*node);
}

void MatchEpilogue(const Lowering& lowering, kernels::EpilogueParts parts, Views views, Epilogue& epilogue) {
  EpilogueMatcher matcher(lowering, views, epilogue);
  matcher.TakeBiasAndResidual(parts);
  if (parts & kernels::kFusesActivation) matcher.TakeActivation();
  if (parts & kernels::kFusesRescaling) {
    matcher.TakeScalar("Mul", epilogue.scale);
    matcher.TakeScalar("Add", epilogue.shift);
  }
  if (parts & kernels::kFusesGate) matcher.TakeMatrix("Mul", epilogue.gate);
  if (parts & kernels::kFusesAddend) matcher.TakeMatrix("Add", epilogue.addend);
}

EpilogueOperands::EpilogueOperands(Lowering& lowering, const Epilogue& epilogue)
    : constants_{.activation = epilogue.activation, .scale = epilogue.scale, .shift = epilogue.shift} {
  if (epilogue.bias) bias_ = lowering.ReadDense(*epilogue.bias);
  if (epilogue.made_bias) bias_ = lowering.ReadConstant(epilogue.made_bias);
  const auto read = [&](const OrderedValue& operand, View& view, int64_t& stride) {
    if (!operand) return;
    RowsView matrix = ReadMatrix(lowering, *operand.value, operand.order);
    view = std::move(matrix.view);
    stride = matrix.stride;
  };
  read(epilogue.residual, residual_, constants_.residual_stride);
  read(epilogue.gate, gate_, constants_.gate_stride);
  read(epilogue.addend, addend_, constants_.addend_stride);
}

kernels::GemmEpilogue EpilogueOperands::From(int64_t row, int64_t column) const {
  kernels::GemmEpilogue epilogue = constants_;
  epilogue.bias = bias_.data();
  epilogue.residual = residual_.data();
  epilogue.gate = gate_.data();
  epilogue.addend = addend_.data();
  return epilogue.From(row, column);
}

RowsView ReadMatrix(Lowering& lowering, const Value& value, const AxisOrder& order) {
  const View view = lowering.ReadRows(value, order);
  return {view, view.RowStride(order).value()};
}

RowsView WriteResult(Lowering& lowering, const Epilogue& epilogue) {
  const auto& [value, order] = epilogue.result;
  if (!HasRows(epilogue.result, epilogue.columns)) return {lowering.Write(*value, order), epilogue.columns};
  const View view = lowering.WriteRows(*value, order);
  return {view, view.RowStride(order).value()};
}

}  // namespace graphweld
