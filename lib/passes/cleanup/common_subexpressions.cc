// Merges nodes that apply the same operator, with the same attributes, to the same inputs.
#include <algorithm>
#include <bit>
#include <vector>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "ops/schema/schema.h"
#include "passes/cleanup/representatives.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// The attributes that differ from their defaults, sorted by name.
std::vector<const Attribute*> NonDefaultAttributes(const Node& node) {
  std::vector<const Attribute*> attributes;
  const Schema* schema = node.attributes.empty() ? nullptr : SchemaOf(node);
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
  // With more than two inputs, their order changes the rounding.
  if (inputs.size() == 2 && HasTrait(node, kCommutative)) std::ranges::sort(inputs, {}, &Value::id);
  return inputs;
}

uint64_t HashNode(const Node& node) {
  uint64_t hash = std::hash<std::string>()(node.op);
  for (const Value* input : OrderedInputs(node)) hash = MixHash(hash, input ? input->id : -1);
  for (const Attribute* attribute : NonDefaultAttributes(node)) {
    const AttributeValue& value = attribute->value;
    if (const auto* number = std::get_if<int64_t>(&value)) hash = MixHash(hash, *number);
    if (const auto* number = std::get_if<float>(&value))
      hash = MixHash(hash, std::bit_cast<uint32_t>(*number));
    if (const auto* tensor = std::get_if<Tensor>(&value)) hash = MixHash(hash, tensor->Hash());
    if (const auto* numbers = std::get_if<std::vector<int64_t>>(&value)) {
      for (int64_t number : *numbers) hash = MixHash(hash, number);
    }
  }
  return hash;
}

bool ComputeTheSame(const Node& a, const Node& b) {
  return a.op == b.op && a.domain == b.domain && a.opset == b.opset && OrderedInputs(a) == OrderedInputs(b) &&
         std::ranges::equal(a.outputs, b.outputs, [](const Value* x, const Value* y) { return !x == !y; }) &&
         std::ranges::equal(NonDefaultAttributes(a), NonDefaultAttributes(b),
                            [](const Attribute* x, const Attribute* y) { return *x == *y; });
}

}  // namespace

void CommonSubexpressionsPass(const PassContext& context) {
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

}  // namespace graphweld
