// Data movement that only reorders rows of one tensor, such as a roll, a partition into windows or a channel
// shuffle, becomes one Gather. The indices are found by moving a tensor of positions in the same way.
#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "ops/reference/copy.h"
#include "ops/schema/parameters.h"
#include "passes/layout/gather_indices.h"
#include "passes/layout/pieces.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

constexpr size_t kMostNodes = 24;
constexpr int64_t kMostRows = 1 << 18;

// A node, and the axes [first, last) of its operand outside of which it changes nothing.
struct Step {
  const Node* node;
  int first = 0, last = 0;
  const Shape& operand() const { return *node->input(0)->type.shape; }
  Expr Before() const { return Product(std::span(operand()).first(first)); }
  Expr After() const { return Product(std::span(operand()).subspan(last)); }
};

std::optional<Step> StepOf(const Node* node) {
  if (!node || !node->is_standard() || !node->input(0) || !node->input(0)->type.shape || !node->output() ||
      !node->output()->type.shape || node->output()->type.elements || node->inputs.size() > kMostNodes)
    return std::nullopt;
  if (IsView(node)) return Step{node};
  const int rank = node->input(0)->type.rank();
  if (node->op == "Transpose") {
    const Permutation permutation = PermutationOf(Op(*node), rank);
    Step step = {node, 0, rank};
    while (step.first < rank && permutation[step.first] == step.first) ++step.first;
    while (step.last > step.first && permutation[step.last - 1] == step.last - 1) --step.last;
    return step;
  }
  int axis = -1;
  if (node->op == "Concat" || node->op == "Split" ||
      (node->op == "Gather" && node->input(1)->is_constant())) {
    axis = NormalizeAxis(Op(*node).Int("axis"), rank);
  } else if (const std::optional<Piece> piece =
                 node->op == "Slice" ? PieceOf(*node->output()) : std::nullopt) {
    axis = piece->axis;
  }
  return axis >= 0 ? std::optional(Step{node, axis, axis + 1}) : std::nullopt;
}

// Nodes that lead from one source to one result and serve nothing else.
struct Route {
  Value* source = nullptr;
  std::vector<Step> steps;  // Readers first.
};

// From the shortest to the longest.
std::vector<Route> RoutesTo(Value& result) {
  std::vector<Route> routes;
  std::vector<Step> steps;
  std::vector<Value*> frontier = {&result};
  const auto is_inside = [&](const Use& use) { return std::ranges::count(steps, use.node, &Step::node) > 0; };
  const auto is_enclosed = [&](const Value* value) {
    return value == &result || (value && std::ranges::all_of(value->uses, is_inside));
  };
  for (size_t next = 0; next < frontier.size() && steps.size() < kMostNodes; ++next) {
    const Node* node = frontier[next]->producer;
    if (!node || node->outputs.size() > kMostNodes || !std::ranges::all_of(node->outputs, is_enclosed))
      continue;
    const std::optional<Step> step = StepOf(node);
    if (!step) continue;
    steps.push_back(*step);
    std::erase_if(frontier, [&](const Value* value) { return value->producer == node; });
    for (Value* input : std::span(node->inputs).first(node->op == "Concat" ? node->inputs.size() : 1))
      if (std::ranges::count(frontier, input) == 0) frontier.push_back(input);
    if (frontier.size() == 1 && steps.size() > 1) routes.push_back({frontier[0], steps});
    next = -1;
  }
  return routes;
}

// Every value of a route is [outer, rows, inner], with a fixed number of rows.
struct Frame {
  Expr outer, inner;
  std::optional<int64_t> RowsOf(const Value& value) const {
    const auto rows = value.type.shape ? ExactDiv(Product(*value.type.shape), outer * inner) : std::nullopt;
    return rows && rows->constant() > 0 && rows->constant() <= kMostRows ? rows->constant() : std::nullopt;
  }
};

// Makes `common` the smaller of two sizes that differ by a constant factor.
bool Narrow(Expr& common, const Expr& size) {
  if (const auto factor = ExactDiv(size, common); factor && factor->is_constant()) return true;
  const auto factor = ExactDiv(std::exchange(common, size), size);
  return factor && factor->is_constant();
}

std::optional<Frame> FrameOf(const Route& route) {
  std::optional<Frame> frame;
  for (const Step& step : route.steps) {
    if (step.first == step.last) continue;
    if (!frame) frame = {step.Before(), step.After()};
    if (!Narrow(frame->outer, step.Before()) || !Narrow(frame->inner, step.After())) return std::nullopt;
  }
  return frame;
}

[[noreturn]] void RefuseRows() { throw Refusal{"the rows that move are not known"}; }

// Follows the rows of the source through a route.
class Tracer {
 public:
  Tracer(const Frame& frame, const Value& source) : frame_(frame) {
    std::vector<int64_t> rows(frame.RowsOf(source).value());
    std::iota(rows.begin(), rows.end(), 0);
    rows_[&source] = Tensor::Int64s(rows);
  }

  void Follow(const Step& step) {
    for (const Value* output : step.node->outputs) {
      if (!frame_.RowsOf(*output)) RefuseRows();
      rows_[output] = step.first == step.last ? rows_.at(step.node->input(0)) : Move(step, *output);
    }
  }
  const Tensor& RowsIn(const Value& value) const { return rows_.at(&value); }

 private:
  // With the step's own axes between two others.
  Tensor Operand(const Step& step, const Value& value) const {
    const Shape& whole = *value.type.shape;
    Shape shape = {FloorDiv(step.Before(), frame_.outer)};
    shape.insert(shape.end(), whole.begin() + step.first, whole.begin() + step.last);
    shape.push_back(FloorDiv(step.After(), frame_.inner));
    const std::optional<Dims> dims = ToConstants(shape);
    if (!dims || Product(shape) != RowsIn(value).size()) RefuseRows();
    return RowsIn(value).Reshaped(*dims);
  }

  Tensor Move(const Step& step, const Value& output) const {
    const Node& node = *step.node;
    const Tensor operand = Operand(step, *node.input(0));
    if (node.op == "Transpose") {
      const Permutation whole = PermutationOf(Op(node), node.input(0)->type.rank());
      Permutation permutation = IdentityPermutation(operand.rank());
      for (int i = step.first; i < step.last; ++i)
        permutation[i - step.first + 1] = whole[i] - step.first + 1;
      return Transposed(operand, permutation);
    }
    if (node.op == "Concat") {
      std::vector<Tensor> parts;
      for (const Value* input : node.inputs) parts.push_back(Operand(step, *input));
      return Concatenated(parts, 1);
    }
    if (node.op == "Gather") return Taken(operand, 1, PositionsOf(node, operand.dims()[1]));
    const std::optional<Piece> piece = PieceOf(output);
    if (!piece || !piece->start.is_constant() || !piece->length.is_constant()) RefuseRows();
    return Sliced(operand, 1, *piece->start.constant(), *piece->length.constant());
  }

  Frame frame_;
  std::unordered_map<const Value*, Tensor> rows_;
};

// The shape in which the Gather reads the source.
struct Placement {
  Shape shape;
  int axis = 0;
  MovementCost cost;
};

// The rows as one axis, between the axes that `model` has for the rest.
std::optional<Placement> PlaceLike(const Shape& model, const Frame& frame, int64_t rows) {
  const std::span<const Expr> dims = model;
  size_t lead = 0, trail = 0;
  while (lead < dims.size() && (Product(dims.first(lead)) != frame.outer || dims[lead] == 1)) ++lead;
  while (lead + trail < dims.size() && Product(dims.last(trail)) != frame.inner) ++trail;
  if (Product(dims.first(lead)) != frame.outer || Product(dims.last(trail)) != frame.inner)
    return std::nullopt;
  Shape shape(model.begin(), model.begin() + lead);
  shape.push_back(rows);
  shape.insert(shape.end(), model.end() - trail, model.end());
  return Placement{std::move(shape), static_cast<int>(lead)};
}

std::optional<Placement> BestPlacement(const Value& source, const Value& result, const Frame& frame) {
  const Shape &from = *source.type.shape, &to = *result.type.shape;
  std::optional<Placement> best;
  for (const Shape& model : {from, to, Shape{frame.outer, 2, frame.inner}}) {
    std::optional<Placement> placement = PlaceLike(model, frame, *frame.RowsOf(source));
    if (!placement || !CanView(from, placement->shape)) continue;
    Shape gathered = placement->shape;
    gathered[placement->axis] = *frame.RowsOf(result);
    const bool is_shaped = IndexDimsFor(placement->shape, placement->axis, to).has_value();
    placement->cost = {(from != placement->shape) + 1 + !is_shaped, 1};
    if ((is_shaped || CanView(gathered, to)) && (!best || placement->cost.Beats(best->cost)))
      best = placement;
  }
  return best;
}

bool IsGain(const Route& route, const Value& result, const MovementCost& cost) {
  const auto copies = [](const Step& step) { return !IsView(step.node); };
  const MovementCost old = {static_cast<int>(route.steps.size()),
                            static_cast<int>(std::ranges::count_if(route.steps, copies))};
  if (old.copies > 1) return cost.Beats(old);
  // A lone Transpose stays for runtimes to fuse, unless it only shuffles the positions of an axis.
  return old.copies == 1 && cost.Beats(old) && result.type.shape == route.source->type.shape;
}

bool Replace(const PassContext& context, Node& last, const Route& route, int64_t& budget) {
  const Value &source = *route.source, &result = *last.output();
  const std::optional<Frame> frame = FrameOf(route);
  if (!frame || source.is_constant() || !frame->RowsOf(source) || !frame->RowsOf(result)) return false;
  if (!MovesLongRows(frame->inner, source.type.element) ||
      *frame->RowsOf(result) * int64_t{sizeof(int32_t)} > budget)
    return false;
  const std::optional<Placement> placement = BestPlacement(source, result, *frame);
  if (!placement || !IsGain(route, result, placement->cost)) return false;
  return ReplaceResult(context, last, [&](Builder& builder) {
    Tracer tracer(*frame, source);
    for (auto step = route.steps.rbegin(); step != route.steps.rend(); ++step) tracer.Follow(*step);
    const std::span<const int64_t> rows = tracer.RowsIn(result).values<int64_t>();
    const Shape& shape = *result.type.shape;
    if (std::ssize(rows) == frame->RowsOf(source) &&
        std::ranges::equal(rows, IdentityPermutation(rows.size())))
      return ViewAs(builder, route.source, shape);
    const Dims dims = IndexDimsFor(placement->shape, placement->axis, shape).value_or(Dims{std::ssize(rows)});
    Value* data = ViewAs(builder, route.source, placement->shape);
    budget -= std::ssize(rows) * int64_t{sizeof(int32_t)};
    Value* indices = IndexConstant(builder, dims, rows);
    // OpenVINO 2026.5 gives wrong values for a Conv after a Gather along axis 1, but not along axis -3.
    const int64_t axis =
        placement->axis == 1 && shape.size() == 4 && data->type.rank() == 4 ? -3 : placement->axis;
    return ViewAs(builder, builder.Make("Gather", {data, indices}, {{"axis", axis}}), shape);
  });
}

}  // namespace

void RowGathersPass(const PassContext& context) {
  int64_t budget = IndexBudget(context);
  ForEachStandardNode(context, [&](Node& node) {
    if (node.outputs.size() != 1 || !StepOf(&node)) return;
    const std::vector<Route> routes = RoutesTo(*node.output());
    for (auto route = routes.rbegin(); route != routes.rend(); ++route)
      if (Replace(context, node, *route, budget)) return;
  });
}

}  // namespace graphweld
