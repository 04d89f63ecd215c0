// Runtimes hold images in blocks of 8 or 16 channels. ONNX Runtime has no fast depthwise convolution unless
// the channels are a multiple of 4, and leaves its blocked layout for a pool unless they fill whole blocks.
// Between dense convolutions, channels can be added that no weight reads.
#include <algorithm>
#include <map>

#include "ops/schema/op.h"
#include "passes/rules/recognizers.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

constexpr size_t kMostWidenedNodes = 24;
constexpr int64_t kBlock = 16, kFastMultiple = 4;

// The fullest alignment that adds at most an eighth.
int64_t AlignedCount(int64_t channels) {
  for (int64_t unit = kBlock; unit >= kFastMultiple; unit /= 2) {
    const int64_t added = (unit - channels % unit) % unit;
    if (8 * added <= channels) return channels + added;
  }
  return channels;
}

bool HasOwnWeights(const Node& node) {
  return node.Is("Conv") && node.input(1)->is_constant() && node.input(1)->SoleUser() &&
         node.input(1)->type.rank() == 4 && (!node.input(2) || node.input(2)->is_constant());
}
bool IsDense(const Node& node) { return HasOwnWeights(node) && Op(node).Int("group") == 1; }
bool IsDepthwise(const Node& node) {
  return HasOwnWeights(node) && node.input(1)->type.dim(0) == Op(node).Int("group") &&
         node.input(1)->type.dim(1) == 1;
}
bool IsPool(const Node& node) {
  return node.Is("GlobalAveragePool") || node.Is("AveragePool") || node.Is("MaxPool");
}

// These keep an added channel finite, so that weights of zero remove it.
bool KeepsChannelsApart(const Node& node) {
  constexpr std::string_view kPointwise[] = {"Add", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu",
                                             "Mul", "Relu", "Sigmoid",     "Tanh"};
  return node.outputs.size() == 1 && (IsDepthwise(node) || IsPool(node) ||
                                      (node.is_standard() && std::ranges::count(kPointwise, node.op) > 0));
}

bool IsOneNumber(const Value* value) {
  return !value || (value->is_constant() && value->constant.size() == 1);
}

// The tensors whose channels go together with those of one depthwise convolution.
class ChannelGroup {
 public:
  explicit ChannelGroup(Node& depthwise) : graph_(depthwise.graph), channels_(Op(depthwise).Int("group")) {
    values_ = {depthwise.output()};
    for (size_t next = 0; next < values_.size(); ++next) Visit(*values_[next]);
  }

  const std::vector<Node*>& nodes() const { return nodes_; }

  void Widen(Builder& builder, int64_t channels) {
    added_ = channels - channels_;
    for (Node* node : nodes_) Widened(builder, node->output());
  }

 private:
  bool Holds(const Value* value) const { return std::ranges::count(values_, value) > 0; }
  void Join(Value* value) {
    if (!Holds(value)) values_.push_back(value);
  }

  void Take(Node* node) {
    if (!node || node->graph != graph_ || node->is_sink() || !(IsDense(*node) || KeepsChannelsApart(*node)))
      RefuseMatch("the channels do not lie between dense convolutions");
    if (std::ranges::count(nodes_, node) > 0) return;
    if (nodes_.size() == kMostWidenedNodes) RefuseMatch("too many nodes share the channels");
    nodes_.push_back(node);
    if (IsDense(*node)) return;
    Join(node->output());
    for (Value* input : std::span(node->inputs).first(node->Is("Conv") ? 1 : node->inputs.size())) {
      if (!IsOneNumber(input)) Join(input);
    }
  }

  void Visit(const Value& value) {
    if (value.type.rank() != 4 || value.type.dim(1) != channels_)
      RefuseMatch("an operand has other channels");
    Take(value.producer);
    for (const Use& use : value.uses) Take(use.node);
  }

  Value* Padded(Builder& builder, Value* weights, bool outputs, bool inputs) const {
    if (!weights || (!outputs && !inputs)) return weights;
    const int rank = weights->type.rank();
    Dims pads(2 * rank);
    pads[rank] = outputs ? added_ : 0;
    if (inputs) pads[rank + 1] = added_;
    return builder.Fold("Pad", {weights}, {{"pads", pads}});
  }

  // The copy of a value that one of the nodes gives. Producers are copied first.
  Value* Widened(Builder& builder, Value* value) {
    if (!value || std::ranges::count(nodes_, value->producer) == 0) return value;
    if (const auto made = copies_.find(value->id); made != copies_.end()) return made->second;
    const Node& node = *value->producer;
    const bool is_dense = IsDense(node);
    std::vector<Value*> inputs = node.inputs;
    for (Value*& input : inputs) input = Widened(builder, input);
    if (node.Is("Conv")) {
      inputs[1] = Padded(builder, inputs[1], Holds(value), is_dense && Holds(node.input(0)));
      if (inputs.size() > 2) inputs[2] = Padded(builder, inputs[2], Holds(value), false);
    }
    std::vector<Attribute> attributes = node.attributes;
    for (Attribute& attribute : attributes) {
      if (attribute.name == "group" && !is_dense) attribute.value = channels_ + added_;
    }
    Node* copy = builder.MakeNode(node.op, inputs, attributes);
    copy->name = node.name;
    copy->absorbed = {node.id};
    if (!Holds(value)) builder.ReplaceEqual(*value, copy->output());
    return copies_[value->id] = copy->output();
  }

  const Graph* graph_;
  int64_t channels_, added_ = 0;
  std::vector<Value*> values_;
  std::vector<Node*> nodes_;
  std::map<int, Value*> copies_;  // By the old value's id.
};

}  // namespace

std::optional<Recognition> RecognizeUnalignedChannels(const Model& model, Node& root) {
  if (!model.portable || !IsDepthwise(root) || root.output()->type.element != ElementType::kFloat32)
    return std::nullopt;
  const int64_t channels = Op(root).Int("group"), aligned = AlignedCount(channels);
  if (aligned == channels) return std::nullopt;
  const ChannelGroup group(root);
  const bool has_pool = std::ranges::any_of(group.nodes(), [](const Node* node) { return IsPool(*node); });
  if (channels % kFastMultiple == 0 && !(has_pool && aligned % kBlock == 0)) return std::nullopt;
  return Recognition{{}, [group, aligned](Builder& builder) { ChannelGroup(group).Widen(builder, aligned); }};
}

}  // namespace graphweld
