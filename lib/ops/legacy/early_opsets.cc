// The forms that operators had before opset 7, each written as the operator of opset 7. An operator that did
// not change in that time is not listed: ValidateModel gives such a node opset 7.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "ops/expansion/expansion.h"
#include "ops/schema/families.h"

namespace graphweld {
namespace {

// A node on its way to opset 7. It starts without the attributes that were hints for a runtime.
class EarlyNode {
 public:
  explicit EarlyNode(Expansion& op) : inputs(op.node().inputs), op_(op), attributes_(op.node().attributes) {
    op.UseOpset(kFirstOpset);
    for (const char* hint : {"broadcast", "consumed_inputs", "is_test", "output_sequence"}) Remove(hint);
  }

  void Remove(std::string_view name) {
    std::erase_if(attributes_, [&](const Attribute& attribute) { return attribute.name == name; });
  }
  void Set(const std::string& name, AttributeValue value) {
    Remove(name);
    attributes_.push_back({name, std::move(value)});
  }
  // Gives an operand trailing axes of length 1.
  void Lengthen(int index, int64_t count) {
    Require(count >= 0, "an operand of shape ", ShapeText(*inputs[index]->type.shape), " has too many axes");
    Dims axes(count);
    std::iota(axes.begin(), axes.end(), KnownRank(inputs[index]));
    if (count > 0) inputs[index] = op_.Make("Unsqueeze", {inputs[index]}, {{"axes", axes}});
  }
  void Finish() {
    const Node* made = op_.MakeNode(op_.node().op, inputs, attributes_, op_.output_count());
    for (int i = 0; i < op_.output_count(); ++i) op_.Set(i, made->output(i));
  }

  std::vector<Value*> inputs;

 private:
  Expansion& op_;
  std::vector<Attribute> attributes_;
};

void DropHints(Expansion& op) { EarlyNode(op).Finish(); }

// The second operand was aligned with the first from `axis` on, and not from the end.
void UpgradeBroadcast(Expansion& op) {
  EarlyNode node(op);
  node.Remove("axis");
  if (op.Int("broadcast") != 0 && op.Has("axis") && op.input(1)->type.StaticSize() != 1) {
    const int rank = KnownRank(op.input(0));
    node.Lengthen(1, rank - NormalizeAxis(op.Int("axis"), rank) - KnownRank(op.input(1)));
  }
  node.Finish();
}

// A vector of slopes had one for each channel.
void UpgradePRelu(Expansion& op) {
  EarlyNode node(op);
  if (op.input(1)->type.StaticSize() != 1 && KnownRank(op.input(1)) == 1)
    node.Lengthen(1, std::max(KnownRank(op.input(0)) - 2, 0));
  node.Finish();
}

void UpgradeCast(Expansion& op) {
  std::string name = op.String("to");
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto type = ElementTypeFromName(name == "float" ? "float32" : name == "double" ? "float64" : name);
  Require(type.has_value(), "'", op.String("to"), "' names no element type");
  EarlyNode node(op);
  node.Set("to", static_cast<int64_t>(*type));
  node.Finish();
}

void UpgradeConcat(Expansion& op) {
  EarlyNode node(op);
  node.Set("axis", op.FindInt("axis").value_or(1));
  node.Finish();
}

void UpgradeLpPool(Expansion& op) {
  const double p = op.Float("p");
  if (p != std::trunc(p) || std::abs(p) > kMaxDimension) Fail(ErrorKind::kUnsupported, "p is no integer");
  EarlyNode node(op);
  node.Set("p", static_cast<int64_t>(p));
  node.Finish();
}

void UpgradePad(Expansion& op) {
  EarlyNode node(op);
  node.Remove("paddings");
  node.Set("pads", op.Ints("paddings"));
  node.Finish();
}

void UpgradeReshape(Expansion& op) {
  EarlyNode node(op);
  node.Remove("shape");
  node.inputs.push_back(op.List(op.Ints("shape")));
  node.Finish();
}

// Its defaults had fewer digits.
void UpgradeSelu(Expansion& op) {
  EarlyNode node(op);
  for (const char* name : {"alpha", "gamma"}) node.Set(name, static_cast<float>(op.Float(name)));
  node.Finish();
}

Dims ConstantParameter(const Expansion& op, std::string_view name) {
  const std::optional<Dims> values = op.FindInts(name);
  if (!values) throw OperandNotKnown(StrCat("its input '", name, "' is no constant"));
  return *values;
}

void UpgradeSplit(Expansion& op) {
  EarlyNode node(op);
  if (op.Has("split")) node.Set("split", ConstantParameter(op, "split"));
  node.inputs.resize(1);
  node.Finish();
}

// It repeated one axis.
void UpgradeTile(Expansion& op) {
  const Dims tiles = ConstantParameter(op, "tiles"), axis = ConstantParameter(op, "axis");
  Require(tiles.size() == 1 && axis.size() == 1, "tiles and axis need one element each");
  Dims repeats(KnownRank(op.input(0)), 1);
  repeats[NormalizeAxis(axis[0], KnownRank(op.input(0)))] = tiles[0];
  EarlyNode node(op);
  node.inputs = {op.input(0), op.List(repeats)};
  node.Finish();
}

void UpgradeUpsample(Expansion& op) {
  EarlyNode node(op);
  std::vector<float> scales = {1, 1};
  for (const char* name : {"height_scale", "width_scale"}) {
    scales.push_back(static_cast<float>(op.Float(name)));
    node.Remove(name);
  }
  node.Set("scales", scales);
  if (op.String("mode") == "bilinear") node.Set("mode", "linear");
  node.Finish();
}

constexpr Operator Until(int last_opset, std::string_view name, void (*expand)(Expansion&) = DropHints) {
  return {.name = name, .last_version = last_opset, .expand = expand};
}

constexpr Operator kEarlyOpsetOperators[] = {
    Until(5, "Abs"),
    Until(6, "Add", UpgradeBroadcast),
    Until(6, "And", UpgradeBroadcast),
    Until(6, "AveragePool"),
    Until(6, "BatchNormalization"),
    Until(5, "Cast", UpgradeCast),
    Until(5, "Ceil"),
    Until(5, "Clip"),
    Until(3, "Concat", UpgradeConcat),
    Until(6, "Div", UpgradeBroadcast),
    Until(6, "Dropout"),
    Until(5, "Elu"),
    Until(6, "Equal", UpgradeBroadcast),
    Until(5, "Exp"),
    Until(5, "Floor"),
    Until(6, "GRU"),
    Until(6, "Gemm"),
    Until(1, "GlobalLpPool", UpgradeLpPool),
    Until(6, "Greater", UpgradeBroadcast),
    Until(5, "HardSigmoid"),
    Until(6, "Identity"),  // Unchanged, but a rewrite may add one at the model's opset.
    Until(5, "InstanceNormalization"),
    Until(6, "LSTM"),
    Until(5, "LeakyRelu"),
    Until(6, "Less", UpgradeBroadcast),
    Until(5, "Log"),
    Until(1, "LpPool", UpgradeLpPool),
    Until(5, "Max"),
    Until(5, "Mean"),
    Until(5, "Min"),
    Until(6, "Mul", UpgradeBroadcast),
    Until(5, "Neg"),
    Until(6, "Or", UpgradeBroadcast),
    Until(6, "PRelu", UpgradePRelu),
    Until(1, "Pad", UpgradePad),
    Until(6, "Pow", UpgradeBroadcast),
    Until(6, "RNN"),
    Until(5, "Reciprocal"),
    Until(5, "Relu"),
    Until(4, "Reshape", UpgradeReshape),
    Until(5, "Selu", UpgradeSelu),
    Until(5, "Sigmoid"),
    Until(1, "Split", UpgradeSplit),
    Until(5, "Sqrt"),
    Until(6, "Sub", UpgradeBroadcast),
    Until(5, "Sum"),
    Until(5, "Tanh"),
    Until(5, "Tile", UpgradeTile),
    Until(6, "Upsample", UpgradeUpsample),
    Until(6, "Xor", UpgradeBroadcast),
};

}  // namespace

OperatorFamily EarlyOpsetOperators() { return kEarlyOpsetOperators; }

}  // namespace graphweld
