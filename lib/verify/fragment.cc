#include "verify/fragment.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr int64_t kLargestParameter =
    16;  // Elements. A larger constant, unless it holds indices, is weights.

class Signature {
 public:
  void Add(uint64_t number) { hash_ = (hash_ ^ (hash_ >> 31) ^ number) * 0x9e3779b97f4a7c15 + 1; }
  void Add(const std::string& text) { Add(std::hash<std::string>()(text)); }

  void Add(const Type& type) {
    Add(static_cast<uint64_t>(type.element));
    for (const std::optional<Shape>* list : {&type.shape, &type.elements}) {
      Add(*list ? (*list)->size() : -1);
      for (const Expr& expression : list->value_or(Shape())) Add(expression.Hash());
    }
  }

  void Add(const Tensor& constant) {
    const bool is_weights = constant.size() > kLargestParameter && constant.type() != ElementType::kInt64;
    is_weights ? Add(Type::OfTensor(constant.type(), ToShape(constant.dims()))) : Add(constant.Hash());
  }

  // An excerpt numbers its values by its structure alone, so their ids tell the wiring.
  void Add(const Model& model) {
    for (int id = 0; id < model.node_count(); ++id) {
      const Node& node = model.node(id);
      Add(node.op);
      for (const Value* input : node.inputs) {
        Add(input ? input->id : -1);
        if (input && input->is_constant()) Add(input->constant);
      }
      for (const Attribute& attribute : node.attributes) {
        Add(attribute.name);
        std::visit([this](const auto& value) { AddAttribute(value); }, attribute.value);
      }
    }
  }

  uint64_t hash() const { return hash_; }

 private:
  template <typename T>
  void AddAttribute(const T& value) {
    if constexpr (std::is_arithmetic_v<T>) {
      Add(std::hash<T>()(value));
    } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, Tensor>) {
      Add(value);
    } else if constexpr (std::ranges::range<T>) {
      for (const auto& item : value) AddAttribute(item);
    }
  }

  uint64_t hash_ = 0;
};

}  // namespace

Fragment CutOut(const Model& model, const Site& site, DataFlow& flow) {
  Fragment fragment{.operands = OperandsOf(site)};
  const GraphState after;
  for (const bool is_before : {true, false}) {
    Excerpt excerpt(model, is_before ? site.before : after,
                    is_before ? fragment.pair.expected : fragment.pair.actual,
                    [&](const Value& value) { return !site.nodes.contains(value.producer); });
    for (const Value* operand : fragment.operands) excerpt.Copy(*operand);
    for (const auto& [old, replacement] : site.claims) excerpt.AddOutput(is_before ? *old : *replacement);
  }
  fragment.pair.actual.graph().output_declarations = fragment.pair.expected.graph().output_declarations;

  // Where integers are sizes, indices or counts, large ones would only be refused, or run for long.
  const bool is_arithmetic =
      std::ranges::all_of(site.nodes, [](const Node* node) { return HasTrait(*node, kElementwise); });
  Signature signature;
  for (const Value* operand : fragment.operands) {
    const Type& type = operand->type;
    const bool is_input = !operand->producer && operand->graph == &model.graph();
    fragment.is_free.push_back(
        type.is_tensor() && (IsFloat(type.element) ? flow.IsData(*operand)
                                                   : IsInteger(type.element) && is_input && is_arithmetic));
    signature.Add(fragment.is_free.back());
    signature.Add(type);
  }
  signature.Add(fragment.pair.expected);
  signature.Add(fragment.pair.actual);
  fragment.signature = signature.hash();
  return fragment;
}

}  // namespace graphweld
