#include "passes/layout/region.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/schema/definition.h"
#include "passes/layout/rearrangement.h"

namespace graphweld {
namespace {

// These keep the time linear: a node is part of one wide search, and after that only of narrow ones.
constexpr size_t kWideSearch = 512, kNarrowSearch = 12, kMostReaders = 16;
// What a dimension that is not known counts for when copies are compared.
constexpr double kTypicalDimension = 64;

struct Cost {
  int nodes = 0;
  double copied = 0;  // Elements.
  void Add(const Cost& other, int times) {
    nodes += other.nodes * times;
    copied += other.copied * times;
  }
};

// It is broadcast alike in every layout.
bool IsNumber(const Value& value) { return value.type.rank() <= 1 && value.type.StaticSize() == 1; }

// Quantizers must stay next to the node that they belong to.
bool IsQuantized(const Node& node) {
  const auto made = [](const Value* value) { return value && value->ProducedBy("DequantizeLinear"); };
  const Node* reader = node.output()->SoleUser();
  return std::ranges::any_of(node.inputs, made) || (reader && reader->Is("QuantizeLinear"));
}

class Region {
 public:
  Region(const Relayout& relayout, const Graph& graph, const PassOptions& options)
      : relayout_(relayout), graph_(graph), options_(options) {}

  // Adds nodes breadth first, and keeps those up to the point where the most was saved.
  std::vector<Node*> Search(Value& start, size_t limit);
  bool empty() const { return members_.empty(); }
  void Rebuild(Builder& builder, const std::vector<Node*>& nodes);

 private:
  bool CanJoin(const Node& node) const;
  bool ReadsAsData(const Use& use) const {
    return members_.contains(use.node) && use.index < DataInputsOf(*use.node);
  }
  bool IsLocalConverter(const Use& use) const {
    return use.index == 0 && use.node->graph == &graph_ && relayout_.IsConverter(use.node);
  }
  std::vector<Value*> DataOf(const Node& node) const;
  Cost ConverterCost(const Value& value) const;
  Cost BorderCost(const Value& value) const;
  int Overcounted() const;
  void RebuildNode(Builder& builder, Node& node);
  void Publish(Builder& builder, Value& old, Value* converted);

  const Relayout& relayout_;
  const Graph& graph_;
  const PassOptions& options_;
  std::unordered_set<const Node*> members_, rebuilt_;
  std::unordered_map<const Value*, Value*> converted_;
};

bool Region::CanJoin(const Node& node) const {
  if (node.graph != &graph_ || node.is_sink() || !node.is_standard() || !node.output() ||
      node.inputs.size() + node.outputs.size() > kMostReaders || !node.input(0))
    return false;
  // Numbers keep their layout, and so would a result that is made of nothing else.
  const auto is_number = [](const Value* value) { return !value || IsNumber(*value); };
  if (std::ranges::all_of(std::span(node.inputs).first(DataInputsOf(node)), is_number)) return false;
  for (const Value* value : DataOf(node)) {
    if (!value->type.shape) return false;
    // Shape arithmetic is rebuilt by a pass of its own.
    if (!value->is_constant() && (value->type.elements || value->uses.size() > kMostReaders)) return false;
  }
  // A second copy of a large constant would grow the file.
  const auto is_tied = [&](const Value* value) {
    return value->is_constant() && value->uses.size() > 1 &&
           value->constant.byte_size() > options_.fold_allowance_bytes && !relayout_.EntersFreely(*value);
  };
  return relayout_.Accepts(node) && !IsQuantized(node) && std::ranges::none_of(DataOf(node), is_tied);
}

std::vector<Value*> Region::DataOf(const Node& node) const {
  std::vector<Value*> values;
  for (int i = 0; i < DataInputsOf(node); ++i)
    if (node.input(i) && !IsNumber(*node.input(i)) && std::ranges::count(values, node.input(i)) == 0)
      values.push_back(node.input(i));
  for (Value* output : node.outputs)
    if (output) values.push_back(output);
  return values;
}

Cost Region::ConverterCost(const Value& value) const {
  double size = relayout_.ConvertersCopy();
  for (const Expr& dim : *value.type.shape) size *= dim.is_constant() ? *dim.constant() : kTypicalDimension;
  return {1, size};
}

// How the converters at one value change when the region moves.
Cost Region::BorderCost(const Value& value) const {
  if (value.is_constant()) return {};
  int converters = 0;
  const auto read_inside =
      std::ranges::count_if(value.uses, [&](const Use& use) { return ReadsAsData(use); });
  if (members_.contains(value.producer)) {
    bool read_outside = false;
    for (const Use& use : value.uses) {
      if (IsLocalConverter(use)) {
        converters -= relayout_.LeavesFreely(*use.node);
      } else {
        read_outside |= !ReadsAsData(use);
      }
    }
    converters += read_outside;
  } else if (read_inside > 0) {
    converters += !relayout_.EntersFreely(value);
    converters -= relayout_.IsConverter(value.producer) && read_inside == std::ssize(value.uses);
  }
  Cost cost;
  cost.Add(ConverterCost(value), converters);
  return cost;
}

// A converter from one member to another is saved at both its borders, though a new one takes its place.
int Region::Overcounted() const {
  int count = 0;
  const auto is_inside = [&](const Use& use) { return ReadsAsData(use); };
  for (const Node* member : members_) {
    for (const Value* output : member->outputs) {
      if (!output) continue;
      for (const Use& use : output->uses) {
        if (!IsLocalConverter(use) || !relayout_.LeavesFreely(*use.node)) continue;
        const Value& between = *use.node->output();
        if (std::ranges::none_of(between.uses, is_inside)) continue;
        count += relayout_.EntersFreely(between) + std::ranges::all_of(between.uses, is_inside);
      }
    }
  }
  return count;
}

std::vector<Node*> Region::Search(Value& start, size_t limit) {
  std::vector<Node*> queue, nodes;
  std::unordered_set<const Node*> seen = {nullptr};
  const auto enqueue = [&](const Value& value) {
    if (value.is_constant() || value.uses.size() > kMostReaders) return;
    if (seen.insert(value.producer).second) queue.push_back(value.producer);
    for (const Use& use : value.uses)
      if (seen.insert(use.node).second) queue.push_back(use.node);
  };
  enqueue(start);
  Cost cost{relayout_.FixedCost()};
  size_t best_count = 0;
  int best_nodes = 0;
  for (size_t next = 0; next < queue.size() && nodes.size() < limit; ++next) {
    Node& node = *queue[next];
    if (!CanJoin(node)) continue;
    const std::vector<Value*> values = DataOf(node);
    for (const Value* value : values) cost.Add(BorderCost(*value), -1);
    members_.insert(nodes.emplace_back(&node));
    for (const Value* value : values) cost.Add(BorderCost(*value), 1);
    for (const Value* value : values) enqueue(*value);
    cost.nodes -= relayout_.Saves(node);
    if (cost.nodes >= best_nodes || cost.copied > 0) continue;
    best_nodes = cost.nodes;
    best_count = nodes.size();
  }
  for (size_t i = best_count; i < nodes.size(); ++i) members_.erase(nodes[i]);
  if (best_nodes + Overcounted() >= 0) members_.clear();
  return nodes;
}

void Region::Publish(Builder& builder, Value& old, Value* converted) {
  converted_[&old] = converted;
  bool read_outside = false;
  for (const Use& use : std::vector(old.uses)) {
    if (!IsLocalConverter(use)) {
      read_outside |= !ReadsAsData(use);
    } else if (!use.node->output()->uses.empty()) {
      builder.ReplaceEqual(*use.node->output(), relayout_.Leave(builder, converted, old, use.node));
    }
  }
  if (!read_outside) return;
  Value* restored = relayout_.Leave(builder, converted, old, nullptr);
  builder.ReplaceEqual(old, restored);
  converted_[restored] = converted;  // The region's own readers now read this too.
}

// Producers first, also through a converter, so that no new node reads a value that is replaced later.
void Region::RebuildNode(Builder& builder, Node& node) {
  if (!members_.contains(&node) || !rebuilt_.insert(&node).second) return;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    Node* producer = node.input(i) ? node.input(i)->producer : nullptr;
    if (relayout_.IsConverter(producer)) producer = producer->input(0)->producer;
    if (producer) RebuildNode(builder, *producer);
  }
  std::vector<Value*> inputs = node.inputs;
  for (Value*& input : std::span(inputs).first(DataInputsOf(node))) {
    if (!input || IsNumber(*input)) continue;
    if (!converted_.contains(input)) converted_[input] = relayout_.Enter(builder, *input);
    input = converted_[input];
  }
  Node* copy = relayout_.Rebuild(builder, node, std::move(inputs));
  copy->absorbed = {node.id};
  for (size_t i = 0; i < node.outputs.size(); ++i)
    if (node.outputs[i]) Publish(builder, *node.outputs[i], copy->output(i));
}

void Region::Rebuild(Builder& builder, const std::vector<Node*>& nodes) {
  for (Node* node : nodes) RebuildNode(builder, *node);
}

}  // namespace

int DataInputsOf(const Node& node) {
  if (node.op == "MatMul") return node.input(1)->type.rank() == 2 ? 1 : 2;
  return node.op == "Concat" || (HasTrait(node, kElementwise) && node.op != "Clip")
             ? static_cast<int>(node.inputs.size())
             : 1;
}

std::optional<std::vector<int64_t>> AxesOf(const Node& node) {
  const Op op(node);
  const int rank = node.input(0)->type.rank();
  std::optional<std::vector<int64_t>> axes = op.FindInts("axes");
  if (const auto axis = op.FindInt("axis")) axes = {*axis};
  if (node.op == "Slice" && !op.Has("axes")) {
    if (const auto starts = op.FindExprs("starts"))
      axes = IdentityPermutation(static_cast<int>(starts->size()));
  }
  if (!axes || axes->empty()) return std::nullopt;
  for (int64_t& axis : *axes) axis = NormalizeAxis(axis, rank);
  return axes;
}

Node* RemakeWithAxes(Builder& builder, const Node& node, std::vector<Value*> inputs,
                     const std::function<int64_t(int64_t)>& new_axis) {
  std::vector<int64_t> axes = AxesOf(node).value();
  for (int64_t& axis : axes) axis = new_axis(axis);
  const bool is_one = Op(node).FindInt("axis").has_value();
  // Other runtimes recognise their fusions by an axis of -1.
  if (axes == Dims{inputs[0]->type.rank() - 1} && node.opset >= 11) axes = {-1};
  std::vector<Attribute> attributes = node.attributes;
  std::erase_if(attributes,
                [](const Attribute& given) { return given.name == "axis" || given.name == "axes"; });
  attributes.push_back(is_one ? Attribute{"axis", axes[0]} : Attribute{"axes", axes});
  Node* copy = builder.MakeNode(node.op, std::move(inputs), std::move(attributes),
                                static_cast<int>(node.outputs.size()));
  copy->name = node.name;
  return copy;
}

bool RegionMover::Move(Node& seed, Value& start, const Relayout& relayout) {
  const Node* first = start.producer != &seed || start.uses.empty() ? start.producer : start.uses[0].node;
  const uint64_t key = relayout.Hash();
  const bool is_repeat = first && searched_.contains({key, first->id});
  Region region(relayout, *seed.graph, context_.options);
  const std::vector<Node*> nodes = region.Search(start, is_repeat ? kNarrowSearch : kWideSearch);
  for (const Node* node : nodes) searched_.insert({key, node->id});
  return !region.empty() && context_.rewriter.Apply(context_.name, seed, [&](Builder& builder) {
    region.Rebuild(builder, nodes);
  });
}

}  // namespace graphweld
