// Nodes that give an input back, as their attributes and the symbolic shapes prove. Neutral arithmetic is
// left to the rules.
#include <algorithm>
#include <map>

#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/pipeline/entry_points.h"
#include "support/error.h"

namespace graphweld {
namespace {

template <typename Range, typename T>
bool AllEqual(const Range& range, const T& value) {
  return std::ranges::all_of(range, [&](const auto& item) { return item == value; });
}

bool CountsUp(const std::vector<int64_t>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != i) return false;
  }
  return true;
}

const Type& InputType(const Op& op) { return op.node().input(0)->type; }

bool KeepsShape(const Op& op) { return SameShape(InputType(op), op.node().output()->type); }

bool HasOneInput(const Op& op) { return op.input_count() == 1; }

bool KeepsElementType(const Op& op) {
  const ElementType element = InputType(op).element;
  return element != ElementType::kUnknown && element == op.node().output()->type.element;
}

bool KeepsOrder(const Op& op) {
  const auto permutation = op.FindInts("perm");
  return permutation ? CountsUp(*permutation) : InputType(op).rank() == 0 || InputType(op).rank() == 1;
}

bool PadsNothing(const Op& op) {
  const auto pads = op.FindInts("pads");
  return pads && AllEqual(*pads, 0);
}

bool SlicesWhole(const Op& op) {
  if (!InputType(op).shape) return false;
  const Shape& shape = *InputType(op).shape;
  const auto slices = SlicesOf(op, shape);
  return slices && std::ranges::equal(*slices, shape, [](const AxisSlice& slice, const Expr& dim) {
           return slice.IsWhole(dim) || (dim == 1 && slice.length == 1);
         });
}

bool GathersInOrder(const Op& op) {
  const Tensor indices = KeepsShape(op) ? op.Known(1) : Tensor();
  return indices && indices.rank() == 1 && CountsUp(indices.ToInts());
}

bool PoolsOneElement(const Op& op) {
  return !op.HasOutput(1) && AllEqual(op.Ints("kernel_shape"), 1) &&
         AllEqual(op.FindInts("strides").value_or(Dims()), 1) &&
         AllEqual(op.FindInts("pads").value_or(Dims()), 0);
}

// Scales a little above 1 can keep the shape and still move the samples.
bool ResizesNothing(const Op& op) {
  if (!KeepsShape(op) || op.String("coordinate_transformation_mode").starts_with("tf_")) return false;
  const auto scales = op.FindFloats("scales");
  return scales ? AllEqual(*scales, 1.0) : !op.Has("scales");
}

bool GivesFirstInput(const Node& node) {
  static const std::map<std::string_view, bool (*)(const Op&)> kTests = {
      {"Identity", [](const Op&) { return true; }},
      {"Dropout", [](const Op& op) { return IsDeterministic(op.node()); }},
      {"Cast", KeepsElementType},
      {"CastLike", KeepsElementType},
      {"Reshape", KeepsShape},
      {"Flatten", KeepsShape},
      {"Squeeze", KeepsShape},
      {"Unsqueeze", KeepsShape},
      {"Expand", KeepsShape},
      {"Tile", KeepsShape},
      {"ReduceSum", KeepsShape},
      {"ReduceMean", KeepsShape},
      {"ReduceProd", KeepsShape},
      {"ReduceMin", KeepsShape},
      {"ReduceMax", KeepsShape},
      {"GlobalAveragePool", KeepsShape},
      {"GlobalMaxPool", KeepsShape},
      {"Transpose", KeepsOrder},
      {"Pad", PadsNothing},
      {"Slice", SlicesWhole},
      {"Gather", GathersInOrder},
      {"Split", [](const Op& op) { return op.output_count() == 1; }},
      {"Concat", HasOneInput},
      {"Sum", HasOneInput},
      {"Mean", HasOneInput},
      {"Min", HasOneInput},
      {"Max", HasOneInput},
      {"MaxPool", PoolsOneElement},
      {"AveragePool", PoolsOneElement},
      {"Resize", ResizesNothing},
  };
  const auto test = kTests.find(node.op);
  if (test == kTests.end() || !node.output()) return false;
  try {
    return test->second(Op(node));
  } catch (const Error&) {
    return false;  // Its parameters cannot run.
  }
}

// A ScatterND that assigns every row, in order, gives its updates.
bool OverwritesAll(const Node& scatter) {
  const Op op(scatter);
  const std::string reduction = op.String("reduction");
  if (!(reduction.empty() || reduction == "none") || !SameType(InputType(op), scatter.input(2)->type))
    return false;
  const Tensor indices = op.Known(1);
  return indices && indices.rank() == 2 && indices.dims()[1] == 1 && CountsUp(indices.ToInts());
}

std::vector<Value*> WithoutEmptyInputs(const Node& concat) {
  const int64_t axis = Op(concat).Int("axis");
  std::vector<Value*> inputs = concat.inputs;
  std::erase_if(inputs, [&](const Value* input) {
    const Type& type = input->type;
    return axis >= -type.rank() && axis < type.rank() && type.dim(axis) == 0;
  });
  return inputs;
}

}  // namespace

void NoOpsPass(const PassContext& context) {
  context.rewriter.ForEachNode([&](Node& node) {
    if (!node.is_standard()) return;
    const auto replace = [&](const std::function<Value*(Builder&)>& make) {
      context.rewriter.Apply(context.name, node,
                             [&](Builder& builder) { builder.ReplaceEqual(*node.output(), make(builder)); });
    };
    if (GivesFirstInput(node)) {
      replace([&](Builder&) { return node.input(0); });
    } else if (node.op == "ScatterND" && OverwritesAll(node)) {
      replace([&](Builder&) { return node.input(2); });
    } else if (node.op == "CastLike" && IsPlain(node.input(1)->type.element)) {
      const auto to = static_cast<int64_t>(node.input(1)->type.element);
      replace([&](Builder& builder) { return builder.Make("Cast", {node.input(0)}, {{"to", to}}); });
    } else if (node.op == "Concat") {
      const std::vector<Value*> inputs = WithoutEmptyInputs(node);
      if (inputs.empty() || inputs.size() == node.inputs.size()) return;
      replace([&](Builder& builder) { return builder.Remake(node, inputs)->output(); });
    }
  });
}

}  // namespace graphweld
