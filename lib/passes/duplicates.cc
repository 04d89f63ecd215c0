// Merges what is equal: constants by their bytes, nodes by their structure, shape tensors by their value.
#include <algorithm>
#include <bit>
#include <vector>

#include "graph/traversal.h"
#include "ops/operator.h"
#include "ops/schema.h"
#include "passes/passes.h"

namespace graphweld {
namespace {

// Keeps the passes linear when many things share a hash and are not equal, or not in scope.
constexpr size_t kMaxCandidates = 64;

uint64_t Mix(uint64_t hash, uint64_t value) { return (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15; }

// The first of each kind seen so far, in one flat table: a node for each would cost more than the pass.
template <typename T>
class Representatives {
 public:
  explicit Representatives(size_t expected) : slots_(std::bit_ceil(2 * expected + kMaxCandidates)) {}

  // An earlier item that `can_stand_in`; without one, `item` itself, which is remembered.
  template <typename Test>
  T& Find(T& item, uint64_t hash, const Test& can_stand_in) {
    const size_t home = Mix(0, hash) >> 32;
    const auto slot_at = [&](size_t probe) -> Slot& { return slots_[(home + probe) % slots_.size()]; };
    size_t probe = 0;
    for (; probe < kMaxCandidates && slot_at(probe).item; ++probe) {
      const Slot& slot = slot_at(probe);
      if (slot.hash == hash && (slot.item == &item || (slot.item->alive && can_stand_in(*slot.item))))
        return *slot.item;
    }
    slot_at(probe < kMaxCandidates ? probe : item.id % kMaxCandidates) = {hash, &item};
    return item;
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    T* item = nullptr;
  };
  std::vector<Slot> slots_;
};

// Those that differ from the default, by name.
std::vector<const Attribute*> TellingAttributes(const Node& node) {
  std::vector<const Attribute*> attributes;
  const Schema* schema = node.attributes.empty() ? nullptr : FindSchema(node.op, node.opset);
  for (const Attribute& attribute : node.attributes) {
    if (!schema || std::ranges::find(schema->defaults, attribute) == schema->defaults.end())
      attributes.push_back(&attribute);
  }
  std::ranges::sort(attributes, {}, &Attribute::name);
  return attributes;
}

std::vector<Value*> OrderedInputs(const Node& node) {
  std::vector<Value*> inputs = node.inputs;
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  // With more than two, the order changes the rounding.
  if (inputs.size() == 2 && HasTrait(node, kCommutative)) std::ranges::sort(inputs, {}, &Value::id);
  return inputs;
}

uint64_t HashNode(const Node& node) {
  uint64_t hash = std::hash<std::string>()(node.op);
  for (const Value* input : OrderedInputs(node)) hash = Mix(hash, input ? input->id : -1);
  for (const Attribute* attribute : TellingAttributes(node)) {
    const AttributeValue& value = attribute->value;
    if (const auto* number = std::get_if<int64_t>(&value)) hash = Mix(hash, *number);
    if (const auto* number = std::get_if<float>(&value)) hash = Mix(hash, std::bit_cast<uint32_t>(*number));
    if (const auto* tensor = std::get_if<Tensor>(&value)) hash = Mix(hash, tensor->Hash());
    if (const auto* numbers = std::get_if<std::vector<int64_t>>(&value)) {
      for (int64_t number : *numbers) hash = Mix(hash, number);
    }
  }
  return hash;
}

bool ComputeTheSame(const Node& a, const Node& b) {
  return a.op == b.op && a.opset == b.opset && OrderedInputs(a) == OrderedInputs(b) &&
         std::ranges::equal(a.outputs, b.outputs, [](const Value* x, const Value* y) { return !x == !y; }) &&
         std::ranges::equal(TellingAttributes(a), TellingAttributes(b),
                            [](const Attribute* x, const Attribute* y) { return *x == *y; });
}

// To avoid saturation on CPUs without VNNI, ONNX Runtime can turn each node's int8 weights and zero point
// into uint8. It then fails to load a model in which two nodes share one.
bool IsSignedQuantized(const Value& constant) {
  return constant.type.element == ElementType::kInt8 &&
         std::ranges::any_of(constant.uses, [](const Use& use) {
           return !use.node->is_standard() || HasTrait(*use.node, kQuantization) ||
                  HasTrait(*use.node, kMovement);
         });
}

}  // namespace

void MergeDuplicateWeights(const PassContext& context) {
  const std::vector<Value*> constants = context.model().Constants();
  Representatives<Value> seen(constants.size());
  for (Value* value : constants) {
    if (value->uses.empty() || value->IsGraphOutput() || IsSignedQuantized(*value)) continue;
    const Tensor tensor = value->constant;
    Value& first = seen.Find(*value, tensor.Hash(), [&](const Value& other) {
      const bool equal = other.constant == tensor;
      other.constant.ReleasePages();
      return equal;
    });
    tensor.ReleasePages();
    if (&first == value) continue;
    context.rewriter.Apply(context.name, *value->uses.front().node,
                           [&](Builder& builder) { builder.ReplaceEqual(*value, &first); });
  }
}

void MergeCommonSubexpressions(const PassContext& context) {
  Representatives<Node> seen(context.rewriter.Nodes().size());
  context.rewriter.ForEachNode([&](Node& node) {
    // An Identity that is left stands before a graph output, and is needed there.
    if (node.op == "Identity" || !node.Subgraphs().empty() || !IsDeterministic(node)) return;
    Node& first = seen.Find(node, HashNode(node), [&](const Node& other) {
      return Encloses(*other.graph, *node.graph) && ComputeTheSame(other, node);
    });
    if (&first == &node) return;
    context.rewriter.Apply(context.name, node,
                           [&](Builder& builder) { builder.ReplaceNode(node, first.outputs); });
  });
}

void ShareShapeTensors(const PassContext& context) {
  Representatives<Value> seen(context.rewriter.Nodes().size());
  // Strictly producers first: an earlier tensor cannot depend on the one that it replaces.
  for (Node* node : std::vector(context.rewriter.Nodes())) {
    for (Value* value : node->outputs) {
      if (!value || !value->alive || !value->type.elements || value->IsGraphOutput()) continue;
      uint64_t hash = value->type.rank();
      for (const Expr& element : *value->type.elements) hash = Mix(hash, element.Hash());
      Value& first = seen.Find(*value, hash, [&](const Value& other) {
        return other.type == value->type && IsVisible(other, *node->graph);
      });
      if (&first == value) continue;
      context.rewriter.Apply(context.name, *node, [&](Builder& builder) { builder.Replace(*value, &first); });
    }
  }
}

}  // namespace graphweld
