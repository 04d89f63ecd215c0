// What an Attention node can take over from the nodes around it: cutting its operands into heads, and the
// cache.
#include <algorithm>

#include "ops/schema/op.h"
#include "passes/rules/recognizers.h"
#include "passes/transformers/tracing.h"
#include "rewrite/language/rule_value.h"

namespace graphweld {
namespace {

// Between [batch, head, position, size] and [batch, position, head, size].
const Permutation kSwapHeads = {0, 2, 1, 3};
constexpr int kMaxLayoutDepth = 6;

bool HasStaticHeads(const Type& type) {
  return type.rank() == 4 && type.dim(1).is_constant() && type.dim(3).is_constant();
}

// Whether heads come from [batch, position, head * size] by nodes that work on that layout as well.
bool ComesFromRows(const Value& heads, int depth = 0) {
  const Node* node = heads.producer;
  if (!node || !HasStaticHeads(heads.type) || depth > kMaxLayoutDepth) return false;
  if (TransposedFrom(heads, kSwapHeads)) return true;
  if (IsView(node)) {  // With one position or one head, a Transpose is a view.
    const Type& source = node->input(0)->type;
    return (heads.type.dim(1) == 1 || heads.type.dim(2) == 1) && source.shape.has_value();
  }
  const bool splits_heads =
      node->Is("Split") && AxisOf(*node) == 1 && std::ranges::all_of(node->outputs, [](const Value* part) {
        return part && HasStaticHeads(part->type);
      });
  const bool rotates = node->Is("RotaryEmbedding") && heads.uses.size() == 1;
  return (splits_heads || rotates) && ComesFromRows(*node->input(0), depth + 1);
}

int64_t HeadCount(const Value& heads) { return *heads.type.dim(1).constant(); }

Value* AsRows(Builder& builder, Value& heads) {
  const Node& node = *heads.producer;
  const Shape rows = {heads.type.dim(0), heads.type.dim(2), heads.type.dim(1) * heads.type.dim(3)};
  if (node.Is("Transpose") || IsView(&node)) return ViewOnce(builder, node.input(0), rows);
  Value* operand = AsRows(builder, *node.input(0));
  if (node.Is("Split")) {
    std::vector<int64_t> sizes;
    for (const Value* part : node.outputs)
      sizes.push_back(*(part->type.dim(1) * part->type.dim(3)).constant());
    return MakeOnce(builder, "Split", {operand}, {{"axis", int64_t{2}}, {"split", IntList(sizes)}},
                    static_cast<int>(sizes.size()))
        ->output(heads.output_index);
  }
  std::vector<Value*> inputs = node.inputs;
  inputs[0] = operand;
  std::vector<Attribute> attributes = node.attributes;
  std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "num_heads"; });
  attributes.push_back({"num_heads", HeadCount(heads)});
  return MakeOnce(builder, "RotaryEmbedding", inputs, attributes)->output();
}

bool IsPlainAttention(const Node* node) {
  return node && node->Is("Attention") && node->outputs.size() == 1 && node->inputs.size() <= 4 &&
         node->input(0)->type.rank() == 4;
}

// The Concat that appends this step's keys or values to the cache, if only the graph's outputs read it too.
Node* CacheOf(const Value& all) {
  Node* concat = all.ProducedBy("Concat");
  const bool appends =
      concat && concat->inputs.size() == 2 && concat->input(0)->type.rank() == 4 && AxisOf(*concat) == 2;
  return appends && all.output_uses > 0 && std::ssize(all.uses) == all.output_uses + 1 ? concat : nullptr;
}

}  // namespace

std::optional<Recognition> RecognizeAttentionHeads(const Model&, Node& root) {
  Value* result = root.input(0);
  const Type& type = result->type;
  const bool merges =
      type.rank() == 4 && (root.Is("Transpose") ? TransposedFrom(*root.output(), kSwapHeads) != nullptr
                                                : type.dim(1) == 1 || type.dim(2) == 1);
  Node* guard = merges ? result->ProducedBy("Where") : nullptr;
  if (guard) {
    const Node* test = guard->input(0)->ProducedBy("IsNaN");
    if (!test || test->input(0) != guard->input(2) || !ScalarOf(guard->input(1))) return std::nullopt;
    result = guard->input(2);
  }
  Node* attention = result->producer;
  if (!merges || !IsPlainAttention(attention) || !root.output()->type.shape) return std::nullopt;
  if (root.input(0)->uses.size() != 1 || result->uses.size() != (guard ? 2 : 1) ||
      attention->graph != root.graph) {
    RefuseMatch("the result is read elsewhere too");
  }
  for (int i = 0; i < 3; ++i) {
    if (!ComesFromRows(*attention->input(i)))
      RefuseMatch('\'', attention->input(i)->name, "' is not cut from rows");
  }
  return Recognition{
      {attention}, [&root, attention, guard](Builder& builder) {
        std::vector<Value*> inputs = attention->inputs;
        for (int i = 0; i < 3; ++i) inputs[i] = AsRows(builder, *inputs[i]);
        std::vector<Attribute> attributes = attention->attributes;
        std::erase_if(attributes,
                      [](const Attribute& attribute) { return attribute.name.ends_with("_num_heads"); });
        attributes.push_back({"q_num_heads", HeadCount(*attention->input(0))});
        attributes.push_back({"kv_num_heads", HeadCount(*attention->input(1))});
        Value* rows = builder.Make("Attention", inputs, attributes);
        if (guard) {
          Value* fill = builder.Constant(guard->input(1)->constant.Reshaped({}));
          rows = builder.Make("Where", {builder.Make("IsNaN", {rows}), fill, rows});
        }
        builder.ReplaceEqual(*root.output(), ViewAs(builder, rows, *root.output()->type.shape));
      }};
}

std::optional<Recognition> RecognizeAttentionCache(const Model& model, Node& root) {
  // The executor writes the Concat in place. A cache would also move the diagonal of a causal mask.
  if (!model.portable || !IsPlainAttention(&root) || Op(root).Int("is_causal") != 0) return std::nullopt;
  Node *keys = CacheOf(*root.input(1)), *values = CacheOf(*root.input(2));
  if (!keys || !values || keys == values || keys->graph != root.graph || values->graph != root.graph)
    return std::nullopt;
  if (keys->input(1)->type.dim(2) != values->input(1)->type.dim(2))
    RefuseMatch("the new keys and values may differ in number");
  return Recognition{{keys, values}, [&root, keys, values](Builder& builder) {
                       const Node* cached =
                           builder.MakeNode("Attention",
                                            {root.input(0), keys->input(1), values->input(1), root.input(3),
                                             keys->input(0), values->input(0)},
                                            root.attributes, 3);
                       builder.ReplaceEqual(*root.output(), cached->output(0));
                       builder.ReplaceEqual(*keys->output(), cached->output(1));
                       builder.ReplaceEqual(*values->output(), cached->output(2));
                     }};
}

}  // namespace graphweld
