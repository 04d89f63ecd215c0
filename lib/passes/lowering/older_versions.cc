// Most operators only gained types or a parameter whose default is the old behaviour, or turned an attribute
// into an input, which the Builder takes back. The others are here.
#include "passes/lowering/older_versions.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "ops/schema/schema.h"
#include "passes/layout/rearrangement.h"
#include "passes/lowering/spellings.h"
#include "support/text.h"

namespace graphweld {
namespace {

// The opsets at which an operator changed in a way that its schema does not check.
bool ChangesUnseen(const Node& node, int opset) {
  static const std::multimap<std::string_view, int> kChanges = {
      {"DFT", 20},       {"DequantizeLinear", 13}, {"GridSample", 20},
      {"Hardmax", 13},   {"Identity", 14},         {"LogSoftmax", 13},
      {"Pad", 19},       {"QuantizeLinear", 13},   {"ReduceSum", 13},
      {"Resize", 19},    {"RoiAlign", 16},         {"ScatterElements", 18},
      {"ScatterND", 18}, {"Softmax", 13},          {"GroupNormalization", 21}};
  const auto [first, last] = kChanges.equal_range(node.op);
  return std::any_of(
      first, last, [&](const auto& change) { return opset < change.second && change.second <= node.opset; });
}

// One node on its way to the model's older opset.
class Downgrade {
 public:
  Downgrade(Builder& builder, const Node& node)
      : builder_(builder), node_(node), op_(node), inputs_(node.inputs), attributes_(node.attributes) {}

  std::vector<Value*> Build() {
    const std::string& op = node_.op;
    if ((op == "Softmax" || op == "LogSoftmax" || op == "Hardmax") && Crosses(13)) return {Softmax()};
    if (op == "Identity" && !node_.input(0)->type.is_tensor()) return {node_.input(0)};
    if (op == "Shape" && Crosses(15)) return {ShapeRange()};
    if (op == "Split") return Split();
    if (op == "Reshape" && Crosses(14) && op_.Int("allowzero") && HasLiteralZero()) return {EmptyTensor()};
    if (op.starts_with("Reduce") && op_.FindInt("noop_with_empty_axes") == 1 && HasNoAxes())
      return {Unreduced()};
    if (op == "Pad" && Crosses(18) && node_.input(3)) PadAllAxes();
    if (op == "Pad" && Crosses(19) && op_.String("mode") == "wrap") return {Wrapped()};
    if (op == "Resize") Resize();
    if (op == "QuantizeLinear" || op == "DequantizeLinear") Quantization();
    if (op == "Dropout" && Crosses(12)) Dropout();
    AdaptParameters();
    DropNewerAttributes();
    return Make();
  }

 private:
  int target() const { return builder_.model().OpsetOf(); }
  bool Crosses(int opset) const { return target() < opset && opset <= node_.opset; }
  void Remove(const std::string& name) {
    std::erase_if(attributes_, [&](const Attribute& attribute) { return attribute.name == name; });
  }
  void Set(const std::string& name, AttributeValue value) {
    Remove(name);
    attributes_.push_back({name, std::move(value)});
  }
  [[noreturn]] static void RefuseBefore(std::string_view what, int opset) {
    throw Refusal{StrCat(what, " needs opset ", opset)};
  }
  int Rank() const { return KnownRank(*node_.input(0)); }
  Value* Sizes() { return builder_.Make("Shape", {node_.input(0)}); }

  // Before opset 13 the axis and all after it count as one, so it has to be the last.
  Value* Softmax() {
    const std::vector<Attribute> last = {{"axis", int64_t{-1}}};
    if (op_.Int("axis") == -1) return builder_.Make(node_.op, inputs_, last);
    Permutation swapped = IdentityPermutation(Rank());
    std::swap(swapped[NormalizeAxis(op_.Int("axis"), Rank())], swapped.back());
    return Permute(builder_, builder_.Make(node_.op, {Permute(builder_, inputs_[0], swapped)}, last),
                   swapped);
  }

  Value* ShapeRange() {
    if (op_.Int("start") == 0 && !op_.Has("end")) return Sizes();
    return SliceOf(builder_, Sizes(), 0, op_.Int("start"), op_.FindInt("end").value_or(kToTheEnd));
  }

  // With num_outputs, each part has the rounded-up share and the last has the rest.
  Value* UnevenSizes(int axis) {
    const int64_t count = op_.output_count();
    Value* length = builder_.Make("Gather", {Sizes(), builder_.Ints({axis})});
    Value* padded = builder_.Make("Add", {length, builder_.Ints({count - 1})});
    std::vector<Value*> sizes(count - 1, builder_.Make("Div", {padded, builder_.Ints({count})}));
    sizes.push_back(
        builder_.Make("Sub", {length, builder_.Make("Mul", {sizes[0], builder_.Ints({count - 1})})}));
    return builder_.Make("Concat", sizes, {{"axis", int64_t{0}}});
  }

  std::vector<Value*> Split() {
    const int64_t axis = op_.Int("axis"), count = op_.output_count();
    Value* sizes = node_.input(1);
    if (const Tensor known = op_.Known(1)) sizes = builder_.Constant(known);
    if (op_.Has("num_outputs") && count > 1) {
      const Expr& length = node_.input(0)->type.dim(NormalizeAxis(axis, Rank()));
      const auto constants =
          length.is_constant() ? ToConstants(SplitSizesOf(op_, length).value()) : std::nullopt;
      if (!ExactDiv(length, count))
        sizes = constants ? builder_.Ints(*constants) : UnevenSizes(NormalizeAxis(axis, Rank()));
    }
    if (!sizes || sizes->is_constant() || target() >= 13)
      return builder_.MakeNode("Split", {inputs_[0], sizes}, {{"axis", axis}}, static_cast<int>(count))
          ->outputs;
    std::vector<Value*> parts;
    for (Value* start = builder_.Ints({0}); std::ssize(parts) < count;) {
      Value* end =
          builder_.Make("Add", {start, builder_.Make("Gather", {sizes, builder_.Ints({std::ssize(parts)})})});
      parts.push_back(
          builder_.Make("Slice", {inputs_[0], std::exchange(start, end), end, builder_.Ints({axis})}));
    }
    return parts;
  }

  bool HasLiteralZero() const { return std::ranges::count(op_.FindExprs("shape").value_or(Shape()), 0) > 0; }
  Value* EmptyTensor() {
    return builder_.Make("ConstantOfShape", {inputs_[1]}, {{"value", Tensor(inputs_[0]->type.element, {1})}});
  }

  bool HasNoAxes() const { return !node_.input(1) || node_.input(1)->type.StaticSize() == 0; }
  // A reduction along no axis still squares or takes a logarithm, as one along a new axis of 1 does.
  Value* Unreduced() {
    const Attribute first = {"axes", IntList({0})};
    return builder_.Make(node_.op, {builder_.Make("Unsqueeze", {inputs_[0]}, {first})},
                         {first, {"keepdims", int64_t{0}}});
  }

  // From a list with `copies` runs of an element for each of `axes`, one with such runs for all axes. The
  // other axes take their elements from `others`.
  Value* ForAllAxes(Value* listed, const Dims& axes, Value* others, int copies) {
    Dims places = IdentityPermutation(copies * Rank());
    for (int64_t i = 0; i < copies * std::ssize(axes); ++i)
      places[i / std::ssize(axes) * Rank() + NormalizeAxis(axes[i % axes.size()], Rank())] =
          copies * Rank() + i;
    const auto make = listed->is_constant() && others->is_constant() ? &Builder::Fold : &Builder::Make;
    Value* joined = (builder_.*make)("Concat", {others, listed}, {{"axis", int64_t{0}}});
    return (builder_.*make)("Gather", {joined, builder_.Ints(places)}, {});
  }

  void PadAllAxes() {
    inputs_[1] = ForAllAxes(inputs_[1], op_.Ints("axes"), builder_.Ints(Dims(2 * Rank())), 2);
    inputs_.resize(3);
  }

  Value* Wrapped() {
    const auto pads = ToConstants(PadsOf(op_, Rank()).value_or(Shape{Expr::Unknown()}));
    Value* x = inputs_[0];
    for (int axis = 0; axis < Rank(); ++axis) {
      const int64_t before = pads ? (*pads)[axis] : -1, after = pads ? (*pads)[axis + Rank()] : -1;
      if (std::min(before, after) < 0 || ProvenLess(x->type.dim(axis), std::max(before, after)))
        RefuseBefore("wrapping by these amounts", 19);
      std::vector<Value*> parts = {x};
      if (before > 0) parts.insert(parts.begin(), SliceOf(builder_, x, axis, -before, kToTheEnd));
      if (after > 0) parts.push_back(SliceOf(builder_, x, axis, 0, after));
      if (parts.size() > 1) x = builder_.Make("Concat", parts, {{"axis", int64_t{axis}}});
    }
    return x;
  }

  void Resize() {
    const std::string mode = op_.String("coordinate_transformation_mode");
    if (Crosses(19) && mode == "half_pixel_symmetric") RefuseBefore(mode, 19);
    inputs_.resize(4);
    if (const auto axes = Crosses(18) ? op_.FindInts("axes") : std::nullopt) {
      if (mode == "tf_crop_and_resize") RefuseBefore("cropping some axes", 18);
      const Tensor ones =
          Tensor::FromDoubles(ElementType::kFloat32, {Rank()}, std::vector<double>(Rank(), 1));
      const int given = inputs_[3] ? 3 : 2;
      inputs_[given] = ForAllAxes(inputs_[given], *axes, given == 3 ? Sizes() : builder_.Constant(ones), 1);
      inputs_[1] = nullptr;
      Remove("axes");
    }
    if (op_.String("mode") == "nearest" && Crosses(18)) Remove("antialias");
    for (int i = 1; i <= 2 && target() < 13; ++i) {
      if (!inputs_[i]) inputs_[i] = builder_.Constant(Tensor(ElementType::kFloat32, {0}));
    }
  }

  void Quantization() {
    inputs_.resize(3);
    const ElementType result = node_.output()->type.element;
    if (node_.op == "QuantizeLinear" && Crosses(21) && op_.Int("output_dtype") != 0) {
      const auto dims = inputs_[1]->type.StaticDims();
      if (!inputs_[2] && !dims) RefuseBefore("'output_dtype'", 21);
      if (!inputs_[2]) inputs_[2] = builder_.Constant(Tensor(result, *dims));
      Remove("output_dtype");
    }
    if (node_.op == "DequantizeLinear" && Crosses(23) && result == inputs_[1]->type.element)
      Remove("output_dtype");
    if (!Crosses(13)) return;
    if (inputs_[1]->type.StaticSize() != 1) RefuseBefore("a scale for each channel", 13);
    for (Value*& parameter : std::span(inputs_).subspan(1)) {
      if (parameter) parameter = builder_.ReshapeTo(parameter, {});
    }
    Remove("axis");
  }

  void Dropout() {
    if (!IsDeterministic(node_) || (node_.output(1) && !node_.output(1)->uses.empty()))
      RefuseBefore("training, or reading the mask,", 12);
    inputs_.resize(1);
    attributes_.clear();
  }

  void AdaptParameters() {
    const std::string& op = node_.op;
    // Only float8 types, which no older opset has, depend on these.
    if (Crosses(19)) Remove("saturate");
    if (Crosses(24)) Remove("round_mode");
    if (op == "Reshape" && Crosses(14)) Remove("allowzero");
    if (op == "RoiAlign" && Crosses(16)) {
      if (op_.String("coordinate_transformation_mode") != "output_half_pixel") RefuseBefore("half_pixel", 16);
      Remove("coordinate_transformation_mode");
    }
    if (op == "GridSample" && Crosses(20)) {
      if (Rank() != 4) RefuseBefore("sampling anything but images", 20);
      if (op_.String("mode") != "nearest") Set("mode", "bi" + op_.String("mode"));
    }
    if (op == "DFT" && Crosses(20)) {
      Set("axis", node_.input(2) ? op_.Int("axis") : int64_t{Rank() - 2});
      inputs_.resize(2);
    }
    const std::string reduction = op.starts_with("Scatter") ? op_.String("reduction") : "";
    if (Crosses(18) && (reduction == "max" || reduction == "min"))
      RefuseBefore(StrCat("'", reduction, "'"), 18);
    // Axes must be constants to become an attribute, and an empty list is the same as none.
    if (const int index = op_.InputIndex("axes"); index == 1 && node_.input(1)) {
      if (const Tensor axes = op_.Known(1)) inputs_[1] = axes.size() > 0 ? builder_.Constant(axes) : nullptr;
    }
    if (op.starts_with("Reduce") && !HasNoAxes()) Remove("noop_with_empty_axes");
  }

  void DropNewerAttributes() {
    const Schema &newer = *SchemaOf(node_), &older = *FindSchema(node_.op, target());
    std::erase_if(attributes_, [&](const Attribute& given) {
      if (std::ranges::count(older.attributes, given.name) > 0) return false;
      const auto* steps = given.name == "dilations" ? std::get_if<Dims>(&given.value) : nullptr;
      const auto standard = std::ranges::find(newer.defaults, given.name, &Attribute::name);
      if (steps ? std::ranges::count(*steps, 1) == std::ssize(*steps)
                : standard != newer.defaults.end() && standard->value == given.value)
        return true;
      throw Refusal{StrCat("its attribute '", given.name, "' is newer")};
    });
  }

  // The type in which an older version computes what it has no kernel for; unknown if it needs none.
  ElementType WiderType() const {
    using enum ElementType;
    const ElementType type = inputs_[0]->type.element;
    const std::string& op = node_.op;
    const bool is_short = type == kBool || (IsInteger(type) && BitsOf(type) < 32);
    if (is_short && Crosses(14) && (op == "Add" || op == "Sub" || op == "Mul" || op == "Div")) return kInt32;
    if (is_short && (op == "ReduceMax" || op == "ReduceMin") && Crosses(type == kBool ? 20 : 12))
      return kInt32;
    if ((op == "MaxPool" && is_short && Crosses(12)) || (op == "Pad" && type == kBool && Crosses(13)))
      return kFloat32;
    if (type == kFloat16 && ((op == "IsInf" && Crosses(20)) || (op == "CumSum" && Crosses(14))))
      return kFloat32;
    return kUnknown;
  }

  std::vector<Value*> Make() {
    const ElementType wider = inputs_.empty() ? ElementType::kUnknown : WiderType();
    const ElementType own = inputs_.empty() ? ElementType::kUnknown : inputs_[0]->type.element;
    for (Value*& input : inputs_) {
      if (wider != ElementType::kUnknown && input && input->type.element == own)
        input = CastTo(builder_, input, wider);
    }
    int outputs = op_.output_count();
    while (outputs > 1 && (!node_.output(outputs - 1) || node_.op == "Dropout")) --outputs;
    Node* made = builder_.MakeNode(node_.op, inputs_, attributes_, outputs);
    made->extras = node_.extras;
    std::vector<Value*> results = made->outputs;
    if (wider != ElementType::kUnknown)
      results[0] = CastTo(builder_, results[0], node_.output()->type.element);
    return results;
  }

  Builder& builder_;
  const Node& node_;
  const Op op_;
  std::vector<Value*> inputs_;
  std::vector<Attribute> attributes_;
};

}  // namespace

bool FitsOlderVersion(Node& node, int opset) {
  const Schema* older = FindSchema(node.op, opset);
  if (!older || older->deprecated) return !SchemaOf(node);
  if (older == SchemaOf(node)) return true;
  if (ChangesUnseen(node, opset)) return false;
  const int newer = std::exchange(node.opset, opset);
  const bool is_valid = SchemaViolation(node).empty();
  node.opset = newer;
  return is_valid;
}

std::vector<Value*> AsOlderVersion(Builder& builder, const Node& node) {
  return Downgrade(builder, node).Build();
}

bool MayNeedAllowZero(const Node& node) {
  if (!node.Is("Reshape") || Op(node).FindInt("allowzero") != 1 || node.input(1)->is_constant()) return false;
  const std::optional<Shape>&from = node.input(0)->type.shape, &to = node.output()->type.shape;
  if (from && ProvenLess(0, Product(*from))) return false;
  for (size_t axis = 0; from && to && axis < to->size(); ++axis) {
    if (!ProvenLess(0, (*to)[axis]) && (axis >= from->size() || (*from)[axis] != (*to)[axis])) return true;
  }
  return !from || !to;
}

}  // namespace graphweld
