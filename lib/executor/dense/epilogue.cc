#include "executor/dense/epilogue.h"

#include <algorithm>

#include "executor/activations.h"
#include "ops/parameters.h"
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

}  // namespace

kernels::GemmEpilogue EpilogueViews::Resolve() const {
  kernels::GemmEpilogue epilogue = constants;
  epilogue.bias = bias.data();
  epilogue.residual = residual.data();
  epilogue.gate = gate.data();
  return epilogue;
}

EpilogueChain::EpilogueChain(const Lowering& lowering, const Value& product, const AxisOrder& order,
                             int64_t columns)
    : lowering_(lowering), columns_(columns), end_{&product, order} {}

bool EpilogueChain::HasRows(const Placed& placed) const {
  return !placed.order.empty() && DimsOf(*placed.value)[placed.order.back()] == columns_;
}

EpilogueChain::Renamed EpilogueChain::SkipRenamings() const {
  Renamed renamed = {end_};
  while (const Node* reader = lowering_.SoleReader(*renamed.placed.value)) {
    std::optional<AxisOrder> order = OrderAfter(*reader, renamed.placed.order);
    if (!order) break;
    renamed.placed = {reader->output(), *order};
    renamed.nodes.push_back(reader);
  }
  return renamed;
}

std::optional<EpilogueChain::Binary> EpilogueChain::NextBinary(std::string_view op) const {
  const Renamed from = SkipRenamings();
  const Value& value = *from.placed.value;
  const Node* reader = lowering_.SoleReader(value);
  if (!reader || !reader->Is(op) || !SameShape(value.type, reader->output()->type)) return std::nullopt;
  const Value* other = reader->input(reader->input(0) == &value ? 1 : 0);
  if (!lowering_.IsReady(*other)) return std::nullopt;
  return Binary{from, reader, other};
}

void EpilogueChain::Advance(const Renamed& from, const std::vector<const Node*>& nodes,
                            std::string_view name) {
  nodes_.insert(nodes_.end(), from.nodes.begin(), from.nodes.end());
  nodes_.insert(nodes_.end(), nodes.begin(), nodes.end());
  end_ = {nodes.back()->output(), from.placed.order};
  if (!name.empty()) suffix_ += StrCat("+", name);
}

bool EpilogueChain::Add(const Placed& sum, const Value& addend) {
  if (!HasRows(sum)) return false;
  const Dims dims = DimsOf(addend);
  const int column_axis = sum.order.back() - (sum.value->type.rank() - addend.type.rank());
  if (!bias_ && column_axis >= 0 && dims[column_axis] == columns_ && addend.type.StaticSize() == columns_) {
    bias_ = &addend;
  } else if (!residual_.value && SameShape(addend.type, sum.value->type)) {
    residual_ = {&addend, sum.order};
    suffix_ += "+add";
  } else {
    return false;
  }
  return true;
}

bool EpilogueChain::SetAddend(const Value& addend) { return Add(end_, addend); }

void EpilogueChain::TakeAddends() {
  while (const std::optional<Binary> add = NextBinary("Add")) {
    if (!Add(add->from.placed, *add->other)) return;
    Advance(add->from, {add->node}, "");
  }
}

void EpilogueChain::TakeActivation() {
  const Renamed from = SkipRenamings();
  const std::optional<ActivationMatch> match = MatchActivation(lowering_, *from.placed.value);
  if (!match) return;
  constants_.activation = match->activation;
  Advance(from, match->nodes, NameOf(match->activation));
}

void EpilogueChain::TakeScalars() {
  const auto take = [&](std::string_view op, std::string_view name, float& into) {
    const std::optional<Binary> next = NextBinary(op);
    const std::optional<float> scalar = next ? FloatScalarOf(next->other) : std::nullopt;
    if (!scalar) return;
    into = *scalar;
    Advance(next->from, {next->node}, name);
  };
  take("Mul", "scale", constants_.scale);
  take("Add", "shift", constants_.shift);
}

void EpilogueChain::TakeGate() {
  const std::optional<Binary> product = NextBinary("Mul");
  if (!product || !HasRows(product->from.placed) ||
      !SameShape(product->other->type, product->node->output()->type))
    return;
  gate_ = {product->other, product->from.placed.order};
  Advance(product->from, {product->node}, "gate");
}

void EpilogueChain::TakeAll() {
  TakeAddends();
  TakeActivation();
  TakeScalars();
  TakeGate();
}

void EpilogueChain::AbsorbNodes(Lowering& lowering) const {
  for (const Node* node : nodes_) lowering.Absorb(*node);
}

EpilogueViews EpilogueChain::Claim(Lowering& lowering) const {
  AbsorbNodes(lowering);
  EpilogueViews views = {.constants = constants_};
  const auto read = [&](const Placed& placed, View& view, int64_t& stride) {
    if (!placed.value) return;
    view = lowering.ReadRows(*placed.value, placed.order);
    stride = view.RowStride(placed.order).value();
  };
  if (bias_) views.bias = lowering.ReadDense(*bias_);
  read(residual_, views.residual, views.constants.residual_stride);
  read(gate_, views.gate, views.constants.gate_stride);
  const bool has_rows = HasRows(end_);
  views.out = has_rows ? lowering.WriteRows(result(), end_.order) : lowering.Write(result(), end_.order);
  views.out_stride = has_rows ? views.out.RowStride(end_.order).value() : columns_;
  return views;
}

}  // namespace graphweld
