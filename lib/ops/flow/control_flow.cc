// If, Loop and Scan.
#include <algorithm>
#include <limits>
#include <utility>

#include "ops/flow/bodies.h"
#include "ops/flow/loop_limits.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "symbolic/unknowns.h"

namespace graphweld {
namespace {

// Each level of loops multiplies the times that a body is inferred, so deep ones start without shapes.
constexpr int kMaxRefinedDepth = 6;
// States that hand their values on to each other widen one a round. After this many, all lose their shapes.
constexpr int kMaxWideningRounds = 8;

bool IsTrue(const Tensor& condition) {
  Require(condition && condition.size() == 1, "a condition needs exactly one element");
  return condition.IntAt(0) != 0;
}

std::optional<bool> KnownCondition(const Op& op) {
  const Tensor condition = op.Known(0);
  return condition && condition.size() == 1 ? std::optional(IsTrue(condition)) : std::nullopt;
}

Graph& BranchOf(const Op& op, bool condition) {
  Graph& branch = BodyOf(op, condition ? "then_branch" : "else_branch");
  Require(branch.outputs().size() == op.output_count(), "a branch has another number of outputs than its If");
  return branch;
}

void InferIf(Inference& op) {
  for (bool condition : {true, false}) op.InferSubgraph(BranchOf(op, condition), {});
  const std::optional<bool> known = KnownCondition(op);
  for (int i = 0; i < op.output_count(); ++i) {
    op.Set(i, EitherType(BranchOf(op, known.value_or(true)).outputs()[i]->type,
                         BranchOf(op, known.value_or(false)).outputs()[i]->type));
  }
}

void EvaluateIf(Evaluation& op) { op.outputs() = op.Run(BranchOf(op, IsTrue(op.input(0))), {}); }

// The costlier branch, unless the condition is known.
std::optional<double> IfFlops(const Op& op) {
  const std::optional<bool> known = KnownCondition(op);
  const std::optional<double> a = GraphFlops(BranchOf(op, known.value_or(true)));
  const std::optional<double> b = known ? a : GraphFlops(BranchOf(op, false));
  return a && b ? std::max(a, b) : std::nullopt;
}

// Makes `state` hold for `next` too; the unknowns in `own` already stand for anything. Returns whether it
// changed.
bool Widen(Type& state, const Type& next, const UnknownsSince& own) {
  const Type before = state;
  if (state.elements != next.elements) state.elements.reset();
  if (state.rank() != next.rank()) state.shape.reset();
  for (int axis = 0; state.shape && next.shape && axis < state.rank(); ++axis) {
    Expr& dim = (*state.shape)[axis];
    if (dim != (*next.shape)[axis] && !own.AppearIn(dim)) dim = Expr::Unknown();
  }
  return state != before;
}

// Infers a body whose first `count` outputs become its inputs from `first` on, until their types hold in
// every iteration.
void InferIterations(const Inference& op, Graph& body, std::vector<Type> inputs, int first, int count) {
  Require(count >= 0 && count <= body.outputs().size(), "the body has too few outputs");
  const UnknownsSince own;
  int depth = 0;
  for (const Graph* graph = &body; graph->parent(); graph = graph->parent()) ++depth;
  int rounds_left = depth > kMaxRefinedDepth ? 0 : kMaxWideningRounds;
  for (bool changed = true; changed; --rounds_left) {
    for (int i = 0; i < count && rounds_left == 0; ++i) Widen(inputs[first + i], {}, own);
    op.InferSubgraph(body, inputs);
    changed = false;
    for (int i = 0; i < count; ++i) changed |= Widen(inputs[first + i], body.outputs()[i]->type, own);
  }
}

// The iteration number and the condition are scalars, unless the body declares them as vectors of one.
Dims CounterDims(const Graph& body, size_t index) {
  return index < body.inputs.size() && body.inputs[index]->declared.rank() == 1 ? Dims{1} : Dims{};
}

// Known when the condition is true throughout. The body must have been inferred.
std::optional<Expr> TripCount(const Op& op) {
  const Graph& body = BodyOf(op, "body");
  if (!op.HasInput(0) || body.inputs.size() < 2 || body.inputs[1]->type.elements != Shape{1})
    return std::nullopt;
  const std::optional<Shape>& limit = op.node().input(0)->type.elements;
  return limit && limit->size() == 1 ? std::optional(Max(limit->front(), 0)) : std::nullopt;
}

Type StackedType(const Type& each, int64_t axis, const Expr& length) {
  std::optional<Shape> shape = each.shape;
  if (!shape) return Type::OfTensor(each.element);
  for (Expr& dim : *shape) {
    if (!dim.is_constant() && !ProvenLess(0, length)) dim = Expr::Unknown();  // See Stacked.
  }
  shape->insert(shape->begin() + NormalizeAxis(axis, each.rank() + 1), length);
  return Type::OfTensor(each.element, shape);
}

void InferLoop(Inference& op) {
  Graph& body = BodyOf(op, "body");
  const int carried = std::max(0, op.input_count() - 2);
  Require(body.outputs().size() > op.output_count(), "the body has too few outputs");
  std::vector<Type> inputs = {Type::OfTensor(ElementType::kInt64, ToShape(CounterDims(body, 0))),
                              Type::OfTensor(ElementType::kBool, ToShape(CounterDims(body, 1)))};
  inputs[0].elements = Shape{Expr::Unknown({0, std::numeric_limits<int64_t>::max()})};
  inputs[1].elements = op.HasInput(1) ? op.input(1).elements : Shape{1};
  for (int i = 0; i < carried; ++i) inputs.push_back(op.input(2 + i));
  InferIterations(op, body, inputs, 1, 1 + carried);
  const Expr trips = TripCount(op).value_or(Expr::Unknown());
  for (int i = 0; i < op.output_count(); ++i) {
    const Type& result = body.outputs()[1 + i]->type;
    op.Set(i, i < carried ? EitherType(result, op.input(2 + i)) : StackedType(result, 0, trips));
  }
}

// False when the body only passes its condition on, or gives a constant true.
bool MayStopEarly(const Graph& body) {
  const Value* condition = body.outputs()[0];
  while (condition->ProducedBy("Identity")) condition = condition->producer->input(0);
  if (condition->is_constant()) return condition->constant.size() != 1 || !IsTrue(condition->constant);
  return body.inputs.size() < 2 || condition != body.inputs[1];
}

// The body's condition ends the loop even when the node gives none, as in the runtimes.
void EvaluateLoop(Evaluation& op) {
  const Graph& body = BodyOf(op, "body");
  const int carried = std::max(0, op.input_count() - 2);
  Require(body.outputs().size() > std::max(carried, op.output_count()), "the body has too few outputs");
  const int64_t limit = op.HasInput(0) ? op.Int("M") : std::numeric_limits<int64_t>::max();
  std::vector<Datum> arguments(2);
  for (int i = 0; i < carried; ++i) arguments.push_back(op.datum(2 + i));
  std::vector<std::vector<Tensor>> scans(op.output_count());
  bool running = !op.HasInput(1) || IsTrue(op.input(1));
  arguments[1] = Tensor::FromInts(ElementType::kBool, CounterDims(body, 1), Dims{1});
  RunningLoop loop(running ? limit : 0, MayStopEarly(body));
  for (int64_t iteration = 0; running && iteration < limit; ++iteration) {
    loop.BeginIteration();
    arguments[0] = Tensor::FromInts(ElementType::kInt64, CounterDims(body, 0), Dims{iteration});
    std::vector<Datum> results = op.Run(body, arguments);
    running = IsTrue(results[0].tensor);
    for (int i = 0; i < carried; ++i) arguments[2 + i] = std::move(results[1 + i]);
    for (int i = carried; i < op.output_count(); ++i) scans[i].push_back(results[1 + i].tensor);
  }
  for (int i = 0; i < op.output_count(); ++i) {
    op.Set(i, i < carried ? arguments[2 + i] : Stacked(scans[i], 0, body.outputs()[1 + i]->type));
  }
}

std::optional<double> RepeatedFlops(const Op& op, const std::optional<Expr>& times) {
  const std::optional<double> once = GraphFlops(BodyOf(op, "body"));
  if (!once || !times || !times->is_constant()) return std::nullopt;
  return *once * static_cast<double>(*times->constant());
}

std::optional<double> LoopFlops(const Op& op) { return RepeatedFlops(op, TripCount(op)); }

// At opset 8 the first input is sequence_lens, and every other input and output has a batch axis in front.
struct ScanLayout {
  explicit ScanLayout(const Op& op)
      : body(BodyOf(op, "body")), batched(op.opset() < 9), operands(op.input_count() - batched) {
    const int64_t scanned = op.Int("num_scan_inputs");
    Require(scanned >= 1 && scanned <= operands, "num_scan_inputs cannot be ", scanned);
    states = operands - static_cast<int>(scanned);
    Require(body.outputs().size() == op.output_count() && op.output_count() >= states,
            "the body has another number of outputs than its Scan");
    const auto list = [&](const char* name, int count) {
      Dims entries = op.FindInts(name).value_or(Dims(count - states));
      Require(entries.size() == count - states, name, " needs ", count - states, " entries");
      entries.insert(entries.begin(), states, 0);
      return entries;
    };
    input_axes = list("scan_input_axes", operands);
    input_reversed = list(batched ? "directions" : "scan_input_directions", operands);
    output_axes = list("scan_output_axes", op.output_count());
    output_reversed = list("scan_output_directions", op.output_count());
  }

  Graph& body;
  bool batched;
  int operands, states = 0;
  Dims input_axes, input_reversed, output_axes, output_reversed;  // Indexed with the states in front.
};

// Removes an axis from a type and returns its length.
Expr TakeAxis(Type& type, int64_t axis) {
  type.elements.reset();
  if (!type.shape) return Expr::Unknown();
  Expr length = type.dim(axis);
  type.shape->erase(type.shape->begin() + NormalizeAxis(axis, type.rank()));
  return length;
}

void InferScan(Inference& op) {
  const ScanLayout layout(op);
  std::vector<Type> inputs;
  Expr batch = Expr::Unknown(), length = Expr::Unknown();
  for (int i = 0; i < layout.operands; ++i) {
    inputs.push_back(op.input(layout.batched + i));
    if (layout.batched) batch = Unify(TakeAxis(inputs[i], 0), batch);
    if (i >= layout.states) length = Unify(TakeAxis(inputs[i], layout.input_axes[i]), length);
  }
  InferIterations(op, layout.body, inputs, 0, layout.states);
  for (int i = 0; i < op.output_count(); ++i) {
    const Type& result = layout.body.outputs()[i]->type;
    const Type type = i < layout.states ? EitherType(result, inputs[i])
                                        : StackedType(result, layout.output_axes[i], length);
    op.Set(i, layout.batched ? StackedType(type, 0, batch) : type);
  }
}

Tensor SliceAt(const Tensor& tensor, int64_t axis, int64_t position) {
  const int index = NormalizeAxis(axis, tensor.rank());
  Require(position < tensor.dims()[index], "the inputs of Scan differ in length");
  Dims dims = tensor.dims();
  dims.erase(dims.begin() + index);
  return Sliced(tensor, index, position, 1).Reshaped(dims);
}

// Runs the first `steps` positions, or all. Scanned outputs are filled up with zeros.
std::vector<Tensor> RunScan(const Evaluation& op, const ScanLayout& layout, const std::vector<Tensor>& inputs,
                            std::optional<int64_t> steps) {
  const auto length_of = [&](int i) {
    return inputs[i].dims()[NormalizeAxis(layout.input_axes[i], inputs[i].rank())];
  };
  const int64_t length = length_of(layout.states), count = steps.value_or(length);
  Require(!steps || (count >= 1 && count <= length), "a sequence cannot have length ", count);

  for (int i = layout.states; i < layout.operands; ++i)
    Require(length_of(i) == length, "its inputs differ in length");
  std::vector<Datum> arguments(inputs.begin(), inputs.end());
  std::vector<std::vector<Tensor>> scans(op.output_count());
  RunningLoop loop(count, /*may_stop_early=*/false);
  for (int64_t step = 0; step < count; ++step) {
    loop.BeginIteration();
    for (int i = layout.states; i < layout.operands; ++i) {
      arguments[i] =
          SliceAt(inputs[i], layout.input_axes[i], layout.input_reversed[i] != 0 ? count - 1 - step : step);
    }
    const std::vector<Datum> results = op.Run(layout.body, arguments);
    std::copy_n(results.begin(), layout.states, arguments.begin());
    for (int i = layout.states; i < op.output_count(); ++i) scans[i].push_back(results[i].tensor);
  }
  std::vector<Tensor> outputs;
  for (int i = 0; i < op.output_count(); ++i) {
    std::vector<Tensor>& parts = scans[i];
    if (layout.output_reversed[i] != 0) std::ranges::reverse(parts);
    if (!parts.empty()) parts.resize(length, Tensor(parts[0].type(), parts[0].dims()));
    outputs.push_back(i < layout.states
                          ? arguments[i].tensor
                          : Stacked(parts, layout.output_axes[i], layout.body.outputs()[i]->type));
  }
  return outputs;
}

void EvaluateScan(Evaluation& op) {
  const ScanLayout layout(op);
  std::vector<Tensor> inputs(layout.operands);
  if (!layout.batched) {
    for (int i = 0; i < layout.operands; ++i) inputs[i] = op.input(i);
    const std::vector<Tensor> outputs = RunScan(op, layout, inputs, std::nullopt);
    return op.outputs().assign(outputs.begin(), outputs.end());
  }
  const int64_t batch = op.input(1).rank() > 0 ? op.input(1).dims()[0] : 0;
  Require(batch > 0 && (!op.HasInput(0) || op.input(0).size() == batch),
          "its inputs have no common batch axis");
  std::vector<std::vector<Tensor>> items(op.output_count());
  for (int64_t b = 0; b < batch; ++b) {
    for (int i = 0; i < layout.operands; ++i) inputs[i] = SliceAt(op.input(1 + i), 0, b);
    const auto steps = op.HasInput(0) ? std::optional(op.input(0).IntAt(b)) : std::nullopt;
    const std::vector<Tensor> outputs = RunScan(op, layout, inputs, steps);
    for (int i = 0; i < op.output_count(); ++i) items[i].push_back(outputs[i]);
  }
  for (int i = 0; i < op.output_count(); ++i) op.Set(i, Stacked(items[i], 0, {}));
}

std::optional<double> ScanFlops(const Op& op) {
  const ScanLayout layout(op);
  const Value* scanned = op.node().inputs.back();
  if (!scanned) return std::nullopt;
  Type type = scanned->type;
  const Expr batch = layout.batched ? TakeAxis(type, 0) : 1;
  return RepeatedFlops(op, batch * TakeAxis(type, layout.input_axes.back()));
}

constexpr Operator kControlFlowOperators[] = {
    {"If", 0, InferIf, EvaluateIf, IfFlops},
    {"Loop", 0, InferLoop, EvaluateLoop, LoopFlops},
    {"Scan", 0, InferScan, EvaluateScan, ScanFlops},
};

}  // namespace

OperatorFamily ControlFlowOperators() { return kControlFlowOperators; }

}  // namespace graphweld
