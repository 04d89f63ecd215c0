#include "executor/lower/integer/sum_epilogue.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <string_view>

#include "executor/lower/activations.h"
#include "executor/lower/conv/convolution.h"
#include "executor/prepare/quantization/quantizers.h"
#include "support/text.h"

namespace graphweld {
namespace {

bool AreFinite(const Tensor& floats) {
  return std::ranges::all_of(floats.values<float>(), [](float each) { return std::isfinite(each); });
}

template <typename Operation>
Tensor CombinedColumns(const Tensor& a, const Tensor& b, Operation operation) {
  Tensor result(ElementType::kFloat32, {a.size()});
  std::ranges::transform(a.values<float>(), b.values<float>(), result.mutable_values<float>().begin(),
                         operation);
  return result;
}

// A position in the graph, and the nodes that led to it. A copy can try a way and be dropped.
class Cursor {
 public:
  Cursor(const Lowering& lowering, const Epilogue& epilogue)
      : lowering_(&lowering), at_(epilogue.result), columns_(epilogue.columns) {}

  const OrderedValue& at() const { return at_; }
  const Node* Next() const { return lowering_->SoleReader(*at_.value); }

  // The other operand of the next node, if that is this binary operator and keeps the shape.
  const Value* NextOperand(std::string_view op) const {
    const Node* reader = Next();
    if (!reader || !reader->Is(op) || !SameShape(at_.value->type, reader->output()->type)) return nullptr;
    return reader->input(reader->input(0) == at_.value ? 1 : 0);
  }

  bool HasRows() const { return !at_.order.empty() && DimsOf(*at_.value)[at_.order.back()] == columns_; }

  // The operand's elements as one for each column, if it is a constant that is the same for all rows.
  Tensor ByColumn(const Value* operand) const {
    if (!operand || !operand->is_constant()) return {};
    const Tensor& constant = operand->constant;
    if (constant.size() == 1)
      return Tensor::FromDoubles(constant.type(), {columns_}, std::vector(columns_, constant.DoubleAt(0)));
    if (!HasRows() || constant.size() != columns_) return {};
    const int axis = at_.order.back() - (at_.value->type.rank() - constant.rank());
    return axis >= 0 && constant.dims()[axis] == columns_ ? constant : Tensor();
  }

  // Whether the columns are axis 1, along which a BatchNormalization works.
  bool HasChannelsAsColumns() const { return HasRows() && at_.order.back() == 1; }

  void Advance() {
    nodes_.push_back(Next());
    at_.value = nodes_.back()->output();
  }
  void AlsoAbsorb(const Node& node) { nodes_.push_back(&node); }

  void CommitTo(Epilogue& epilogue) const {
    epilogue.result = at_;
    epilogue.nodes.insert(epilogue.nodes.end(), nodes_.begin(), nodes_.end());
  }

 private:
  const Lowering* lowering_;
  OrderedValue at_;
  int64_t columns_;
  std::vector<const Node*> nodes_;
};

// Follows x * scales + bias, either of which may be missing, with another such function.
bool ComposeAffine(const Tensor& next_scales, const Tensor& next_bias, Tensor& scales, Tensor& bias) {
  if ((!next_scales && !next_bias) || (next_scales && !AreFinite(next_scales)) ||
      (next_bias && !AreFinite(next_bias)))
    return false;
  if (next_scales) scales = scales ? CombinedColumns(scales, next_scales, std::multiplies()) : next_scales;
  if (next_scales && bias) bias = CombinedColumns(bias, next_scales, std::multiplies());
  if (next_bias) bias = bias ? CombinedColumns(bias, next_bias, std::plus()) : next_bias;
  return true;
}

// The same with the next node, if that is a Mul, an Add or a BatchNormalization by constants for each column.
bool TakeAffine(const Cursor& cursor, Tensor& scales, Tensor& bias) {
  const Node* node = cursor.Next();
  if (!node || !node->Is("BatchNormalization")) {
    return ComposeAffine(cursor.ByColumn(cursor.NextOperand("Mul")),
                         cursor.ByColumn(cursor.NextOperand("Add")), scales, bias);
  }
  const std::optional<ChannelAffine> affine =
      cursor.HasChannelsAsColumns() ? AffineOfBatchNormalization(*node, *cursor.at().value) : std::nullopt;
  const auto floats = [](const std::vector<double>& values) {
    return Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(values)}, values);
  };
  return affine && ComposeAffine(floats(affine->scale), floats(affine->shift), scales, bias);
}

// From the sums to (sums + offsets) * factor * scales + bias.
class ScalingMatcher {
 public:
  ScalingMatcher(const Lowering& lowering, SumEpilogue& epilogue)
      : lowering_(lowering), epilogue_(epilogue), cursor_(lowering, epilogue.floats) {}

  void Run() {
    epilogue_.offsets = cursor_.ByColumn(cursor_.NextOperand("Add"));
    if (epilogue_.offsets) cursor_.Advance();
    if (const Node* cast = cursor_.Next(); cast && cast->Is("Cast") && IsFloat32(cast->output())) {
      cursor_.Advance();
      while (TakeFactor() || TakeAffine(cursor_, epilogue_.scales, epilogue_.floats.made_bias))
        cursor_.Advance();
      const int64_t columns = epilogue_.floats.columns;
      if (!epilogue_.scales)
        epilogue_.scales = Tensor::FromDoubles(ElementType::kFloat32, {columns}, std::vector(columns, 1.0));
    }
    cursor_.CommitTo(epilogue_.floats);
  }

 private:
  bool IsComputedNumber(const Value& value) const {
    return !value.is_constant() && value.type.StaticSize() == 1 && lowering_.IsReady(value);
  }

  // The scale of a dynamic quantization, alone or times those of the weights.
  bool TakeFactor() {
    const Value* operand = cursor_.NextOperand("Mul");
    if (!operand || epilogue_.factor || epilogue_.floats.made_bias) return false;
    if (IsComputedNumber(*operand)) {
      epilogue_.factor = operand;
      return true;
    }
    const Node* product = operand->ProducedBy("Mul");
    if (!product || epilogue_.scales) return false;
    const int computed = product->input(0)->is_constant() ? 1 : 0;
    if (!IsComputedNumber(*product->input(computed))) return false;
    epilogue_.scales = cursor_.ByColumn(product->input(1 - computed));
    if (!epilogue_.scales) return false;
    epilogue_.factor = product->input(computed);
    if (operand->SoleUser() && lowering_.CanAbsorb(*product)) cursor_.AlsoAbsorb(*product);
    return true;
  }

  const Lowering& lowering_;
  SumEpilogue& epilogue_;
  Cursor cursor_;
};

// An Add of codes that are ready, through their DequantizeLinear.
void TakeAddedCodes(const Lowering& lowering, Cursor& cursor, RequantizationMatch& match) {
  const Value* operand = cursor.NextOperand("Add");
  const Node* dequantize = operand ? operand->ProducedBy("DequantizeLinear") : nullptr;
  const auto quantization = dequantize ? QuantizationOf(*dequantize) : std::nullopt;
  if (!quantization || !lowering.IsReady(*dequantize->input(0)) || !cursor.HasRows() ||
      !SameShape(operand->type, cursor.at().value->type)) {
    return;
  }
  match.addend = {dequantize->input(0), cursor.at().order};
  match.numbers.addend_quantization = *quantization;
  if (operand->SoleUser() && lowering.CanAbsorb(*dequantize)) cursor.AlsoAbsorb(*dequantize);
  cursor.Advance();
}

void TakeClamp(Cursor& cursor, RequantizationMatch& match) {
  const Node* next = cursor.Next();
  const auto activation = next && next->input(0) == cursor.at().value ? ActivationOf(*next) : std::nullopt;
  if (!activation || activation->kind != kernels::ActivationKind::kClamp) return;
  match.numbers.low = activation->alpha;
  match.numbers.high = activation->beta;
  cursor.Advance();
}

enum class Before { kSums, kFloatEpilogue, kCodes };

// Appends the next requantization, if there is one.
bool TakeRequantization(const Lowering& lowering, Before before, SumEpilogue& epilogue) {
  Cursor cursor(lowering, epilogue.floats);
  RequantizationMatch match;
  if (before == Before::kCodes) {
    const auto input = DequantizesBytes(cursor.Next()) ? QuantizationOf(*cursor.Next()) : std::nullopt;
    if (!input) return false;
    match.numbers.input = *input;
    cursor.Advance();
    while (TakeAffine(cursor, match.scales, match.bias)) cursor.Advance();
  }
  if (before != Before::kFloatEpilogue) {
    TakeAddedCodes(lowering, cursor, match);
    TakeClamp(cursor, match);
  }
  const auto output = QuantizesToBytes(cursor.Next()) ? QuantizationOf(*cursor.Next()) : std::nullopt;
  if (!output) return false;
  match.numbers.output = *output;
  cursor.Advance();
  const auto look_up = cursor.Next() ? TableLookUpFrom(*cursor.Next()) : std::nullopt;
  if (look_up && lowering.CanAbsorb(*look_up->gather)) {
    match.table = look_up->table();
    cursor.Advance();
    cursor.Advance();
  }
  cursor.CommitTo(epilogue.floats);
  epilogue.requantizations.push_back(std::move(match));
  return true;
}

}  // namespace

std::string SumEpilogue::Suffix() const {
  std::string suffix = floats.Suffix();
  for (const RequantizationMatch& each : requantizations) {
    const auto clamp = kernels::Activation::Clamp(each.numbers.low, each.numbers.high);
    const bool clamps = std::isfinite(clamp.alpha) || std::isfinite(clamp.beta);
    suffix += StrCat(each.scales ? "+scale"
                     : each.bias ? "+bias"
                                 : "",
                     each.addend ? "+add" : "", clamps ? "+" : "", clamps ? NameOf(clamp) : "",
                     each.table ? "+table" : "");
  }
  return suffix;
}

SumEpilogue MatchSumEpilogue(const Lowering& lowering, const OrderedValue& sums, int64_t columns,
                             Views views) {
  SumEpilogue epilogue = {.floats = {sums, columns}};
  ScalingMatcher(lowering, epilogue).Run();
  if (!epilogue.scales) return epilogue;
  if (!TakeRequantization(lowering, Before::kSums, epilogue)) {
    const kernels::EpilogueParts taken = epilogue.floats.made_bias ? kernels::kFusesBias : 0;
    MatchEpilogue(lowering, kernels::kWholeEpilogue & ~taken, views, epilogue.floats);
    if (!TakeRequantization(lowering, Before::kFloatEpilogue, epilogue)) return epilogue;
  }
  while (epilogue.requantizations.size() < kernels::kMostRequantizations &&
         TakeRequantization(lowering, Before::kCodes, epilogue)) {
  }
  return epilogue;
}

SumOperands::SumOperands(Lowering& lowering, const SumEpilogue& epilogue)
    : floats_(lowering, epilogue.floats) {
  epilogue.floats.Absorb(lowering);
  const auto read = [&](const Tensor& constant) {
    return constant ? lowering.ReadConstant(constant) : View();
  };
  offsets_ = read(epilogue.offsets);
  scales_ = read(epilogue.scales);
  if (epilogue.factor) factor_ = lowering.Read(*epilogue.factor);
  for (const RequantizationMatch& each : epilogue.requantizations) {
    const RowsView addend =
        each.addend ? ReadMatrix(lowering, *each.addend.value, each.addend.order) : RowsView();
    kernels::Requantization& numbers = numbers_.requantizations[numbers_.requantization_count++];
    numbers = each.numbers;
    numbers.addend_stride = addend.stride;
    requantizations_.push_back({read(each.scales), read(each.bias), read(each.table), addend.view});
  }
  result_ = WriteResult(lowering, epilogue.floats);
}

kernels::IntegerEpilogue SumOperands::Whole() const {
  kernels::IntegerEpilogue whole = numbers_;
  whole.offsets = offsets_.data<int32_t>();
  whole.scales = scales_.data();
  if (factor_) whole.factor = *factor_.data();
  for (size_t i = 0; i < requantizations_.size(); ++i) {
    whole.requantizations[i].scales = requantizations_[i].scales.data();
    whole.requantizations[i].bias = requantizations_[i].bias.data();
    whole.requantizations[i].table = requantizations_[i].table.bits<uint8_t>();
    whole.requantizations[i].addend = requantizations_[i].addend.bits<uint8_t>();
  }
  return whole;
}

kernels::GemmEpilogue SumOperands::From(const kernels::IntegerEpilogue& whole, int64_t row,
                                        int64_t column) const {
  kernels::GemmEpilogue epilogue = floats_.From(row, column);
  epilogue.integer = &whole;
  return epilogue;
}

std::byte* SumOperands::ResultAt(int64_t row, int64_t column) const {
  return result_.view.bytes() + (row * result_.stride + column) * SizeOf(result_.view.type);
}

bool ZeroPoint::Fits(const Value* value, const Value& codes) {
  return !value || (value->type.StaticSize() == 1 && value->type.element == codes.type.element);
}

int32_t ZeroPoint::operator()() const {
  if (!view_) return 0;
  return view_.type == ElementType::kInt8 ? +*view_.data<int8_t>() : +*view_.data<uint8_t>();
}

}  // namespace graphweld
