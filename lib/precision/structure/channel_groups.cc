#include "precision/structure/channel_groups.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/schema/op.h"

namespace graphweld::precision {
namespace {

constexpr size_t kMostGroupValues = 512;
constexpr int kMostGroupSteps = 4096;  // Each Mul of two tensors doubles the search.

using LayerByNode = std::map<const Node*, Layer*>;

// f(s x) = s f(x) for s > 0, channel by channel.
bool KeepsChannelScales(const Node& node, int trailing_axes) {
  if (node.Is("Relu") || node.Is("LeakyRelu") || node.Is("PRelu") || node.Is("Identity")) return true;
  const bool pools = node.Is("MaxPool") || node.Is("AveragePool") || node.Is("GlobalAveragePool") ||
                     node.Is("GlobalMaxPool");
  return pools && trailing_axes == node.input(0)->type.rank() - 2;
}

bool DropsUnitAxes(const Node& node) {
  const Type& image = node.input(0)->type;
  if (!(node.Is("Flatten") || node.Is("Reshape") || node.Is("Squeeze")) || image.rank() < 3) return false;
  return node.output()->type.shape == Shape{image.dim(0), image.dim(1)} &&
         std::all_of(image.shape->begin() + 2, image.shape->end(),
                     [](const Expr& dim) { return dim == Expr(1); });
}

bool HasChannels(const Value& constant, int trailing_axes, int64_t channels) {
  const Tensor& tensor = constant.constant;
  return tensor.type() == ElementType::kFloat32 && tensor.size() == channels &&
         tensor.rank() > trailing_axes && tensor.dims()[tensor.rank() - 1 - trailing_axes] == channels;
}

// Grows a group from a value to its producer and readers. It is copied to try one operand of a Mul.
class GroupSearch {
 public:
  GroupSearch(const LayerByNode& layers, const NodeIds& kept, int64_t channels, int& steps)
      : layers_(&layers), kept_(&kept), channels_(channels), steps_(&steps) {}

  bool AddReader(Layer& layer) {
    if (std::ranges::count(group_.readers, &layer) > 0) return true;
    group_.readers.push_back(&layer);
    return layer.input_channels() == channels_ && std::ranges::all_of(layer.readers, [&](const Use& reader) {
             return Add(*reader.node->input(0), layer.trailing_axes());
           });
  }

  // Whether each Mul has the scale in one operand only, as it would otherwise square it.
  bool IsLinear() const {
    return std::ranges::all_of(group_.values, [&](const Value* value) {
      const Node* mul = value->ProducedBy("Mul");
      const auto is_factor = [&](const ChannelConstant& constant) { return constant.use.node == mul; };
      return !mul || axes_.count(mul->input(0)) + axes_.count(mul->input(1)) +
                             std::ranges::count_if(group_.constants, is_factor) ==
                         1;
    });
  }

  const ChannelGroup& group() const { return group_; }

 private:
  bool Add(const Value& value, int trailing_axes) {
    const auto [known, is_new] = axes_.try_emplace(&value, trailing_axes);
    if (!is_new) return known->second == trailing_axes;
    if (++*steps_ > kMostGroupSteps || axes_.size() > kMostGroupValues) return false;
    if (!value.producer || value.type.rank() <= trailing_axes) return false;
    if (value.type.dim(-1 - trailing_axes) != Expr(channels_)) return false;
    group_.values.push_back(&value);
    return FollowProducer(value, trailing_axes) &&
           std::ranges::all_of(value.uses, [&](const Use& use) { return FollowReader(use, trailing_axes); });
  }

  bool FollowReader(const Use& use, int trailing_axes) {
    const Node& node = *use.node;
    if (node.Is("Shape")) return true;
    if (node.is_sink() || kept_->contains(node.id)) return false;
    if (const auto layer = layers_->find(&node); layer != layers_->end())
      return use.index == 0 && layer->second->trailing_axes() == trailing_axes && AddReader(*layer->second);
    if (node.Is("Add") || node.Is("Mul")) return Add(*node.output(), trailing_axes);
    if (use.index != 0) return false;
    if (DropsUnitAxes(node)) return trailing_axes == node.input(0)->type.rank() - 2 && Add(*node.output(), 0);
    return KeepsChannelScales(node, trailing_axes) && Add(*node.output(), trailing_axes);
  }

  bool FollowProducer(const Value& value, int trailing_axes) {
    Node& node = *value.producer;
    if (kept_->contains(node.id)) return false;
    if (node.Is("Split")) return FollowSplit(value, trailing_axes);
    if (value.output_index != 0) return false;
    if (layers_->contains(&node)) return AddWriter(node, trailing_axes, 0);
    if (node.Is("Add"))
      return FollowAddend({&node, 0}, trailing_axes) && FollowAddend({&node, 1}, trailing_axes);
    if (node.Is("Mul")) return FollowFactors(node, trailing_axes);
    if (node.inputs.empty()) return false;
    if (DropsUnitAxes(node)) return trailing_axes == 0 && Add(*node.input(0), node.input(0)->type.rank() - 2);
    if (KeepsChannelScales(node, trailing_axes)) return Add(*node.input(0), trailing_axes);
    return AddNormalization(node, trailing_axes);
  }

  bool FollowAddend(const Use& use, int trailing_axes) {
    const Value& addend = *use.node->input(use.index);
    if (!addend.is_constant()) return Add(addend, trailing_axes);
    group_.constants.push_back({use, trailing_axes, 0, channels_});
    return addend.constant.size() == 1 || HasChannels(addend, trailing_axes, channels_);
  }

  // A single number stays one, since runtimes look for it in patterns such as Gelu's.
  bool FollowFactors(Node& mul, int trailing_axes) {
    if (axes_.contains(mul.input(0)) || axes_.contains(mul.input(1))) return true;
    for (const int operand : {0, 1}) {
      if (!HasChannels(*mul.input(operand), trailing_axes, channels_)) continue;
      group_.constants.push_back({{&mul, operand}, trailing_axes, 0, channels_});
      return true;
    }
    for (const int operand : {0, 1}) {
      GroupSearch attempt = *this;
      if (!attempt.Add(*mul.input(operand), trailing_axes)) continue;
      *this = std::move(attempt);
      return true;
    }
    return false;
  }

  // A part of the columns of a product, as where a gate and what it gates have been merged.
  bool FollowSplit(const Value& part, int trailing_axes) {
    const Node& split = *part.producer;
    const Value& whole = *split.input(0);
    if (NormalizeAxis(Op(split).Int("axis"), part.type.rank()) != part.type.rank() - 1 - trailing_axes)
      return false;
    int64_t first = 0;
    for (int i = 0; i < part.output_index; ++i) {
      const Value* before = split.output(i);
      if (!before || before->type.rank() <= trailing_axes) return false;
      const std::optional<int64_t> size = before->type.dim(-1 - trailing_axes).constant();
      if (!size) return false;
      first += *size;
    }
    return whole.SoleUser() && layers_->contains(whole.producer) &&
           AddWriter(*whole.producer, trailing_axes, first);
  }

  bool AddWriter(Node& node, int trailing_axes, int64_t first) {
    Layer& layer = *layers_->at(&node);
    if (layer.Nodes().size() != 1 || layer.trailing_axes() != trailing_axes || kept_->contains(node.id))
      return false;
    group_.writers.push_back({&layer, first});
    if (node.input(2)) group_.constants.push_back({{&node, 2}, 0, first, layer.columns});
    return !node.input(2) || BiasOf(node, layer);
  }

  bool AddNormalization(Node& node, int trailing_axes) {
    const bool by_rows = node.Is("LayerNormalization") || node.Is("RMSNormalization");
    const bool by_images = node.Is("InstanceNormalization") || node.Is("BatchNormalization") ||
                           (node.Is("GroupNormalization") && node.opset >= 21);
    if (!(by_rows && trailing_axes == 0) && !(by_images && trailing_axes == node.output()->type.rank() - 2))
      return false;
    for (const int operand : {1, 2}) {
      if (!node.input(operand)) continue;
      if (!HasChannels(*node.input(operand), 0, channels_)) return false;
      group_.constants.push_back({{&node, operand}, 0, 0, channels_});
    }
    return true;
  }

  const LayerByNode* layers_;
  const NodeIds* kept_;
  int64_t channels_;
  int* steps_;
  std::map<const Value*, int> axes_;  // The axes after the channels of each value in the group.
  ChannelGroup group_;
};

// The layers that can share one Mul with `first`, and their operands.
ChannelGroup GroupBehindNode(Layer& first, std::span<Layer* const> wanted) {
  ChannelGroup group{.readers = {&first}};
  for (const Use& reader : first.readers) group.values.push_back(reader.node->input(0));
  for (Layer* layer : wanted) {
    const bool is_sibling = layer != &first && layer->readers.size() == 1 && first.readers.size() == 1 &&
                            layer->readers.front().node->input(0) == group.values.front() &&
                            layer->trailing_axes() == first.trailing_axes();
    if (is_sibling) group.readers.push_back(layer);
  }
  return group;
}

}  // namespace

std::vector<ChannelGroup> FindChannelGroups(std::span<Layer> layers, std::span<Layer* const> wanted,
                                            const NodeIds& kept) {
  LayerByNode by_node;
  for (Layer& layer : layers) {
    if (!layer.multiplies() || layer.precision == Precision::kFloat32) continue;
    for (const Use& reader : layer.readers) by_node[reader.node] = &layer;
  }
  std::vector<ChannelGroup> groups;
  std::set<const Layer*> grouped;
  std::set<const Value*> scaled;
  for (Layer* layer : wanted) {
    if (grouped.contains(layer)) continue;
    int steps = 0;
    GroupSearch search(by_node, kept, layer->input_channels(), steps);
    const bool is_closed = search.AddReader(*layer) && search.IsLinear() &&
                           std::ranges::none_of(search.group().values,
                                                [&](const Value* value) { return scaled.contains(value); });
    ChannelGroup& group = groups.emplace_back(is_closed ? search.group() : GroupBehindNode(*layer, wanted));
    std::erase_if(group.readers,
                  [&](const Layer* reader) { return !grouped.insert(reader).second && !is_closed; });
    if (is_closed) scaled.insert(group.values.begin(), group.values.end());
  }
  return groups;
}

}  // namespace graphweld::precision
