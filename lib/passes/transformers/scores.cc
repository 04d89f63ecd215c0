#include "passes/transformers/scores.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/schema/op.h"
#include "passes/transformers/causal.h"
#include "passes/transformers/tracing.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

using Kind = MaskStep::Kind;

// Exporters put at most five or six nodes there. An Add is tried both ways, so the search must be bounded.
constexpr size_t kMaxNodes = 10;
constexpr int kMaxMaskNodes = 64;

// Adding such a number to a score is the same as putting it in the score's place.
bool Hides(const Value* fill) { return ScalarOf(fill).value_or(0) <= kHidden; }

bool SameLastTwo(const Type& a, const Type& b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(-1) && a.dim(-2) == b.dim(-2);
}

// `scores` holds what lies between `value` and the Softmax, last first.
std::optional<Scores> Trace(Value& value, Scores scores) {
  Node* node = value.producer;
  if (!node || !node->is_standard() || value.type.rank() < 2 || scores.nodes.size() == kMaxNodes)
    return std::nullopt;
  scores.nodes.push_back(node);
  const auto through = [&](int index, Kind kind, Value* operand, Value* fill) -> std::optional<Scores> {
    if (scores.softcap != 0) return std::nullopt;  // The operator caps before it masks.
    Scores masked = scores;
    masked.steps.push_back({kind, operand, fill, scores.scale, *value.type.shape});
    return Trace(*node->input(index), std::move(masked));
  };
  if (node->op == "MatMul") {
    scores.product = node;
    return scores;
  }
  if (const auto scaling = ScalingOf(value)) {
    scores.scale *= scaling->factor;
    return Trace(*scaling->operand, std::move(scores));
  }
  if (node->op == "Add") {
    auto found = through(0, Kind::kAdd, node->input(1), nullptr);
    return found ? found : through(1, Kind::kAdd, node->input(0), nullptr);
  }
  if (node->op == "Where" && Hides(node->input(2)))
    return through(1, Kind::kKeep, node->input(0), node->input(2));
  if (node->op == "Where" && Hides(node->input(1)))
    return through(2, Kind::kDrop, node->input(0), node->input(1));
  if (node->op == "Max" && node->inputs.size() == 2 && Hides(node->input(1))) {
    return through(0, Kind::kAtLeast, nullptr, node->input(1));
  }
  const Type& operand = node->input(0) ? node->input(0)->type : value.type;
  if (node->op == "Tanh" && scores.softcap == 0 && scores.scale > 0) {
    scores.softcap = scores.scale;  // c tanh(s) = c tanh(c s / c)
  } else if (node->op == "Cast" && value.type.element == ElementType::kFloat32 && scores.nodes.size() == 1 &&
             IsFloat(operand.element) && BitsOf(operand.element) == 16) {
    scores.widened = true;
  } else if (!IsView(node) || !SameLastTwo(operand, value.type)) {
    return std::nullopt;
  }
  return Trace(*node->input(0), std::move(scores));
}

// A mask for scores of one shape as a mask for the same scores in another. The last two axes are the same.
Value* Regroup(Builder& builder, Value* mask, const Shape& from, const Shape& to, Value* queries) {
  if (from == to) return mask;
  Shape shape = WithRank(*mask->type.shape, static_cast<int>(from.size()));
  size_t common = 2;  // Trailing axes.
  while (common < std::min(from.size(), to.size()) && from.end()[-1 - common] == to.end()[-1 - common])
    ++common;
  Shape tail(shape.end() - common, shape.end());
  if (std::all_of(shape.begin(), shape.end() - common, [](const Expr& dim) { return dim == 1; })) {
    return ViewOnce(builder, mask, tail);
  }
  mask = ViewOnce(builder, mask, shape);
  std::copy(from.begin(), from.end() - common, shape.begin());
  tail.insert(tail.begin(), to.begin(), to.end() - common);
  return ViewOnce(builder, ExpandOnce(builder, mask, shape, {&queries, 1}), tail);
}

// Refuses an operand that might make the scores larger by broadcasting. If it did so along the keys, the
// values would not fit them, unless there is just one key.
void CheckBroadcast(const Value& operand, const Shape& scores) {
  if (!operand.type.shape || operand.type.rank() > std::ssize(scores)) {
    RefuseMatch("the rank of the mask '", operand.name, "' is not known to fit the scores");
  }
  for (int back = 2; back <= operand.type.rank(); ++back) {
    if (operand.type.dim(-back) == 1 || operand.type.dim(-back) == scores.end()[-back]) continue;
    RefuseMatch("the mask, ", operand.type.ToString(), ", is not proven to broadcast to ", ShapeText(scores));
  }
}

Value* ApplyStep(Builder& builder, const MaskStep& step, Value* mask, ElementType element) {
  const auto number = [&](double value) { return builder.Constant(Tensor::Scalar(element, value)); };
  if (step.kind == Kind::kAdd) {
    Value* addend = step.operand;
    if (step.factor != 1) addend = MakeOnce(builder, "Mul", {addend, number(step.factor)})->output();
    return mask ? MakeOnce(builder, "Add", {mask, addend})->output() : addend;
  }
  if (*ScalarOf(step.fill) * step.factor > kHidden)
    RefuseMatch("the fill of a mask is scaled until it may count");
  Value* fill = number(*ScalarOf(step.fill) * step.factor);
  if (step.kind == Kind::kAtLeast) return mask ? MakeOnce(builder, "Max", {mask, fill})->output() : nullptr;
  Value* kept = mask ? mask : number(0);
  const bool keeps = step.kind == Kind::kKeep;
  return MakeOnce(builder, "Where", {step.operand, keeps ? kept : fill, keeps ? fill : kept})->output();
}

bool HasNumberBeyond(const Tensor& tensor, double bound) {
  const auto is_beyond = [&](double number) { return std::isfinite(number) && std::abs(number) >= bound; };
  return IsPlain(tensor.type()) && std::ranges::any_of(tensor.ToDoubles(), is_beyond);
}

// Such numbers come from the model's inputs or are written in it; no layer computes them.
bool MayHaveNumberBeyond(const Value& value, double bound, int& nodes_left) {
  if (!IsFloat(value.type.element) && value.type.element != ElementType::kUnknown) return false;
  if (value.is_constant()) return HasNumberBeyond(value.constant, bound);
  const Node* node = value.producer;
  if (!node || !node->is_standard() || !node->Subgraphs().empty() || --nodes_left < 0) return true;
  if (node->Is("ConstantOfShape")) return HasNumberBeyond(Op(*node).TensorAttribute("value"), bound);
  if (node->Is("MatMul") || node->Is("Gemm") || node->Is("Conv")) return false;
  return node->FindAttribute("value") || std::ranges::any_of(node->inputs, [&](const Value* input) {
           return input && MayHaveNumberBeyond(*input, bound, nodes_left);
         });
}

}  // namespace

Value* AboveLowest(Builder& builder, Value* mask) {
  const ElementType element = mask->type.element;
  const bool is_half = element == ElementType::kFloat16;
  int nodes_left = kMaxMaskNodes;
  // A sum of a few such numbers reaches the lowest too.
  if (!MayHaveNumberBeyond(*mask, is_half ? 0x1p14 : 0x1p125, nodes_left)) return mask;
  // The number below 1 moves each element by one unit in the last place.
  const double below_one = 1 - (is_half ? 0x1p-11 : element == ElementType::kBfloat16 ? 0x1p-8 : 0x1p-24);
  return MakeOnce(builder, "Mul", {mask, builder.Constant(Tensor::Scalar(element, below_one))})->output();
}

std::optional<Scores> TraceScores(Value& logits) {
  std::optional<Scores> scores = Trace(logits, {});
  if (scores) std::ranges::reverse(scores->steps);
  return scores;
}

bool IsCausal(const Scores& scores) {
  const Type& type = scores.product->output()->type;
  if (scores.steps.size() != 1 || type.dim(-1) != type.dim(-2)) return false;
  const MaskStep& step = scores.steps[0];
  if (!step.operand || step.factor < 1e-3 || step.operand->type.rank() < 2 ||
      !SameLastTwo(step.operand->type, type)) {
    return false;
  }
  const std::optional<Triangle> triangle = TriangleOf(*step.operand);
  if (!triangle) return false;
  CheckBroadcast(*step.operand, step.shape);
  if (step.kind == Kind::kAdd) return triangle->lower == 0 && triangle->upper <= kHidden;
  return triangle->lower != triangle->upper && (triangle->lower != 0) == (step.kind == Kind::kKeep);
}

Value* BuildMask(Builder& builder, const Scores& scores) {
  const Type& type = scores.product->output()->type;
  Value* queries = scores.product->input(0);
  Shape shape = *type.shape;  // Of the scores that `mask` is for.
  Value* mask = nullptr;
  for (const MaskStep& step : scores.steps) {
    Shape here = step.shape;
    std::copy(type.shape->end() - 2, type.shape->end(), here.end() - 2);
    if (Product(here) != Product(*type.shape)) RefuseMatch("a mask may make the scores larger");
    if (step.operand) CheckBroadcast(*step.operand, here);
    if (mask) mask = Regroup(builder, mask, shape, here, queries);
    mask = ApplyStep(builder, step, mask, type.element);
    shape = std::move(here);
  }
  if (!mask) return nullptr;
  mask = Regroup(builder, mask, shape, *type.shape, queries);
  return ViewOnce(builder, mask, WithRank(*mask->type.shape, type.rank()));
}

}  // namespace graphweld
