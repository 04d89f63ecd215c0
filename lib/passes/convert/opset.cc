// Raises a model's opset. Most operators only gained types, or turned an attribute into an input, which the
// Builder takes care of. Those that changed their meaning are here.
#include "passes/convert/opset.h"
#include "ops/expansion/expand.h"
#include "ops/schema/definition.h"
#include "passes/pipeline/entry_points.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "graph/traversal.h"
#include "ops/schema/op.h"
#include "ops/schema/schema.h"
#include "passes/cleanup/inline_functions.h"
#include "proto/versions.h"
#include "rewrite/builder.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Operators that ONNX Runtime has in the default domain, outside the standard, up to this opset.
constexpr int kLastExperimentalOpset = 9;
constexpr std::string_view kExperimentalOperators[] = {
    "Affine",      "ConstantFill",       "Crop",  "DynamicSlice", "GRUUnit", "GivenTensorFill",
    "ImageScaler", "ParametricSoftplus", "Scale", "ScaledTanh"};

// The last opset at which ONNX Runtime (1.26 to 1.32) runs a standard operator.
int LastRunnableOpset(const Node& node) {
  // It runs these on float64 only through ONNX's function bodies, which it finds at one opset.
  static const std::set<std::string_view> kFloat32Kernels = {"Elu",       "HardSigmoid", "HardSwish",
                                                             "LeakyRelu", "Mish",        "Selu",
                                                             "Softplus",  "Softsign",    "ThresholdedRelu"};
  if (kFloat32Kernels.contains(node.op) && node.input(0)->type.element == ElementType::kFloat64) return 18;
  static const std::map<std::string_view, int> kLast = {{"Bernoulli", 21},     {"GlobalLpPool", 21},
                                                        {"MaxRoiPool", 21},    {"Multinomial", 21},
                                                        {"RandomNormal", 21},  {"RandomNormalLike", 21},
                                                        {"RandomUniform", 21}, {"RandomUniformLike", 21},
                                                        {"RoiAlign", 21},      {"Swish", 24}};
  const auto found = kLast.find(node.op);
  return found == kLast.end() ? kLastOpset : found->second;
}

bool LosesKernel(const Node& node, int from, int to) {
  return from <= LastRunnableOpset(node) && LastRunnableOpset(node) < to;
}

// One node on its way to the model's new opset.
class Upgrade {
 public:
  Upgrade(Builder& builder, const Node& node)
      : builder_(builder),
        node_(node),
        op_(node),
        spec_{node.op, node.inputs, node.attributes, op_.output_count()} {}

  std::vector<Value*> Build() {
    const std::string& op = node_.op;
    if ((op == "Softmax" || op == "LogSoftmax" || op == "Hardmax") && Crosses(13)) return {Softmax()};
    if (op == "Swish" && LosesKernel(node_, node_.opset, target())) return {Swish()};
    if (op == "GlobalLpPool" && LosesKernel(node_, node_.opset, target()) && node_.input(0)->type.rank() > 2)
      return {GlobalLpPool()};
    if ((op == "Upsample" && Crosses(10)) || op == "Resize") Resize();
    if (op == "Scatter" && Crosses(11)) spec_.op = "ScatterElements";
    if (op == "BatchNormalization") BatchNormalization();
    if (op == "GroupNormalization" && Crosses(21)) GroupNormalization();
    if (op == "Dropout" && Crosses(12) && node_.output(1) && !node_.output(1)->uses.empty())
      throw Refusal{"its mask changes meaning"};
    if (op == "RoiAlign" && Crosses(16)) Set("coordinate_transformation_mode", "output_half_pixel");
    // ONNX's full check cannot expand this operator without its attribute.
    if (op == "MeanVarianceNormalization") Set("axes", op_.Ints("axes"));
    if (op == "DFT" && Crosses(20)) Set("axis", op_.Int("axis"));
    if (op == "GridSample" && Crosses(20) && op_.String("mode").starts_with("bi"))
      Set("mode", op_.String("mode").substr(2));
    Node* made = builder_.MakeNode(spec_.op, spec_.inputs, spec_.attributes, spec_.output_count);
    made->extras = node_.extras;
    return made->outputs;
  }

 private:
  int target() const { return builder_.model().OpsetOf(); }
  bool Crosses(int opset) const { return node_.opset < opset && opset <= target(); }
  void Remove(const std::string& name) {
    std::erase_if(spec_.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  }
  void Set(const std::string& name, AttributeValue value) {
    Remove(name);
    spec_.attributes.push_back({name, std::move(value)});
  }

  // Before opset 13 the axis and all after it count as one.
  Value* Softmax() {
    Value* x = node_.input(0);
    const int64_t axis = op_.Int("axis");
    if (axis == -1 || (x->type.shape && axis == x->type.rank() - 1))
      return builder_.Make(node_.op, {x}, {{"axis", int64_t{-1}}});
    Value* rows =
        builder_.Make(node_.op, {builder_.Make("Flatten", {x}, {{"axis", axis}})}, {{"axis", int64_t{-1}}});
    // Without allowzero, the 0 of an empty axis would copy a dimension of the rows.
    std::vector<Attribute> attributes;
    const bool may_be_empty = !x->type.shape || !ProvenLess(0, Product(*x->type.shape));
    if (may_be_empty && target() >= 14) attributes.push_back({"allowzero", int64_t{1}});
    return builder_.Make("Reshape", {rows, builder_.Make("Shape", {x})}, attributes);
  }

  Value* Number(double value) {
    const ElementType type = node_.input(0)->type.element;
    if (!IsPlain(type)) throw Refusal{"its element type is not known"};
    return builder_.Constant(Tensor::Scalar(type, value));
  }

  Value* Swish() {
    Value* x = node_.input(0);
    const double alpha = op_.Float("alpha");
    Value* gate = builder_.Make("Sigmoid", {alpha == 1 ? x : builder_.Make("Mul", {x, Number(alpha)})});
    return builder_.Make("Mul", {x, gate});
  }

  Value* GlobalLpPool() {
    Value* x = node_.input(0);
    const auto p = static_cast<double>(op_.Int("p"));
    std::vector<int64_t> axes(x->type.rank() - 2);
    std::iota(axes.begin(), axes.end(), 2);
    if (p == 1 || p == 2) return builder_.Make(p == 1 ? "ReduceL1" : "ReduceL2", {x}, {{"axes", axes}});
    Value* powers = builder_.Make("Pow", {builder_.Make("Abs", {x}), Number(p)});
    return builder_.Make("Pow", {builder_.Make("ReduceSum", {powers}, {{"axes", axes}}), Number(1 / p)});
  }

  void Resize() {
    spec_.op = "Resize";
    std::vector<Value*>& inputs = spec_.inputs;
    const std::vector<double> scales = op_.FindFloats("scales").value_or(std::vector<double>());
    if (node_.FindAttribute("scales")) {
      inputs.push_back(
          builder_.Constant(Tensor::FromDoubles(ElementType::kFloat32, {std::ssize(scales)}, scales)));
      Remove("scales");
    }
    if (Crosses(11)) {
      inputs.insert(inputs.begin() + 1,
                    target() < 13 ? builder_.Constant(Tensor(ElementType::kFloat32, {0})) : nullptr);
      Set("coordinate_transformation_mode", "asymmetric");
      // The nearest neighbour was rounded down when enlarging, and up when shrinking.
      const bool shrinks = std::ranges::any_of(scales, [](double scale) { return scale < 1; });
      const bool grows = std::ranges::any_of(scales, [](double scale) { return scale > 1; });
      if (op_.String("mode") != "nearest") return;
      if ((shrinks && grows) || (scales.empty() && node_.op == "Resize"))
        throw Refusal{"its rounding depends on its scales"};
      Set("nearest_mode", shrinks ? "ceil" : "floor");
    } else if (Crosses(13)) {
      if (op_.String("coordinate_transformation_mode") == "tf_half_pixel_for_nn")
        throw Refusal{"its coordinate mode was removed"};
      for (size_t i = 1; i < inputs.size(); ++i) {
        if (inputs[i] && inputs[i]->type.StaticSize() == 0) inputs[i] = nullptr;
      }
    }
  }

  void BatchNormalization() {
    if (Crosses(9) && op_.Int("spatial") == 0) throw Refusal{"'spatial' was removed"};
    if (Crosses(9)) Remove("spatial");
    if (Crosses(14) && op_.output_count() > 1) throw Refusal{"its training outputs changed"};
  }

  // The scale and the bias had an element a group, and now have one a channel.
  void GroupNormalization() {
    const int64_t groups = op_.Int("num_groups");
    const std::optional<int64_t> channels = node_.input(0)->type.dim(1).constant();
    if (!channels || groups < 1 || *channels > (1 << 24))
      throw Refusal{"its number of channels is not known"};
    std::vector<int64_t> group_of(*channels);
    for (int64_t channel = 0; channel < *channels; ++channel)
      group_of[channel] = channel * groups / *channels;
    for (const int i : {1, 2})
      spec_.inputs[i] = builder_.Make("Gather", {spec_.inputs[i], builder_.Ints(group_of)});
  }

  Builder& builder_;
  const Node& node_;
  const Op op_;
  NodeSpec spec_;
};

// For a node of the default domain that the standard did not define at the model's old opset.
void CheckUndefinedNode(const Node& node, int old, int opset) {
  if (std::ranges::count(kExperimentalOperators, node.op) > 0 && old <= kLastExperimentalOpset &&
      opset > kLastExperimentalOpset)
    throw Refusal{StrCat("the experimental operator ", node.op, " ended at opset ", kLastExperimentalOpset)};
  if (FindSchema(node.op, opset))
    throw Refusal{StrCat("it is not the ", node.op, " that the standard has from opset ",
                         FirstOpsetWith(node.op, old))};
}

void RaiseNode(Model& model, Node& node) {
  const int opset = model.OpsetOf();
  if (node.opset > opset) return;  // An operator that ONNX Runtime had before the standard.
  if (node.Is("Scan") && node.opset < 9 && opset >= 9) throw Refusal{"its batch axis was removed"};
  const bool is_same = IsSameAtOpsets(node.op, node.opset, opset) && !LosesKernel(node, node.opset, opset);
  if (is_same || !node.Subgraphs().empty()) {
    node.opset = opset;
    return;
  }
  Editor editor(model);
  Builder builder(editor, node);
  const std::vector<Value*> outputs = Upgrade(builder, node).Build();
  builder.ReplaceNode(node, outputs);
  Node& made = *outputs.front()->producer;
  made.absorbed = {node.id};
  for (size_t i = 0; i < made.outputs.size(); ++i) {
    if (!node.output(i)) std::exchange(made.outputs[i], nullptr)->alive = false;
  }
  editor.Erase(node);
  editor.Commit();
}

[[noreturn]] void FailToRaise(const Node& node, int opset, const Refusal& refusal) {
  Fail(ErrorKind::kUnsupported, "the node '", node.Label(), "' cannot be raised to opset ", opset, ": ",
       refusal.reason);
}

// Writes the nodes of the early opsets, and experimental ones that the model's new opset has dropped, in
// operators of opset 7 or the first after it that has them.
void ExpandOutdatedNodes(Model& model) {
  const int opset = model.OpsetOf();
  Editor editor(model);
  for (Node* node : AllNodes(model.graph())) {
    if (!node->alive || !node->domain.empty() || !RunsByExpansion(*node)) continue;
    const bool has_ended =
        opset > kLastExperimentalOpset && std::ranges::count(kExperimentalOperators, node->op) > 0;
    if (!has_ended && FindOperator(node->op, opset) == FindOperator(*node)) {
      node->opset = opset;
      continue;
    }
    try {
      ReplaceByExpansion(editor, *node);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      FailToRaise(*node, opset, {error.what()});
    }
    editor.Commit();
  }
}

}  // namespace

void RaiseOlderNodes(Model& model) {
  const int opset = model.OpsetOf();
  for (int id = 0, count = model.node_count(); id < count; ++id) {
    Node& node = model.node(id);
    if (!node.alive || !node.is_standard() || node.opset >= opset) continue;
    try {
      if (opset <= kLastOpset && Encloses(model.graph(), *node.graph)) RaiseNode(model, node);
    } catch (const Refusal& refusal) {
      FailToRaise(node, opset, refusal);
    }
  }
}

std::vector<std::string> LostKernels(const Model& model, int old) {
  const int opset = model.OpsetOf();
  if (opset == old) return {};
  std::map<std::string, int> lost;
  for (const Node* node : AllNodes(model.graph())) {
    if (node->is_standard() && LosesKernel(*node, old, opset)) lost[node->op] = LastRunnableOpset(*node);
  }
  std::vector<std::string> warnings;
  for (const auto& [op, last] : lost) {
    warnings.push_back(StrCat("ONNX Runtime has no ", op, " at opset ", opset,
                              " and will not load the result; use --opset ", last, " for it"));
  }
  return warnings;
}

void RaiseOpset(Model& model, int opset) {
  const int old = model.OpsetOf();
  if (opset == old) return;
  if (opset < old) Fail(ErrorKind::kUsage, "the model has opset ", old, ", and --opset only raises it");
  if (opset < kFirstOpset || opset > kLastOpset)
    Fail(ErrorKind::kUsage, "--opset takes ", kFirstOpset, " to ", kLastOpset);

  // A function would keep the old opset, which a model may not mix with the new.
  Rewriter rewriter(model);
  const PassOptions options;
  const std::string name = "opset";
  InlineFunctionsPass({rewriter, options, name});
  if (!model.functions.empty()) UnusedImportsPass({rewriter, options, name});
  if (!model.functions.empty())
    Fail(ErrorKind::kUnsupported, "the function ", model.functions[0].name,
         " cannot be inlined, so the opset cannot be raised");
  rewriter.RefreshTypes();

  if (model.OpsetOf() == 0) model.opsets.push_back({"", opset});
  for (OpsetImport& entry : model.opsets) {
    if (entry.domain.empty() || entry.domain == "ai.onnx") entry.version = opset;
  }
  model.ir_version = std::max(model.ir_version, IrVersionFor(opset));
  ExpandOutdatedNodes(model);
  for (Node* node : AllNodes(model.graph())) {
    if (!node->alive || !node->domain.empty()) continue;
    try {
      node->is_standard() ? RaiseNode(model, *node) : CheckUndefinedNode(*node, old, opset);
    } catch (const Refusal& refusal) {
      FailToRaise(*node, opset, refusal);
    }
  }
}

}  // namespace graphweld
