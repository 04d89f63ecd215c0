// A byte has 256 values, so any elementwise function of one tensor of codes, with all the roundings on its
// way, is a table. The reference evaluation fills it in, so the table gives the very bits of the nodes.
#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "executor/prepare/quantization/quantizers.h"
#include "executor/prepare/quantization/rewrites.h"
#include "graph/traversal.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

// Bounds the recursion of ResultsOf. A longer chain is cut at one of its quantizers.
constexpr int kLongestChain = 256;

Tensor EveryCode(ElementType type) {
  std::vector<int64_t> bits(kTableSize);
  std::iota(bits.begin(), bits.end(), 0);
  return Tensor::FromInts(type, {kTableSize}, bits);
}

// The values that are elementwise functions of one tensor of codes.
class FunctionsOfCodes {
 public:
  explicit FunctionsOfCodes(const Model& model) : model_(model) {}

  // Nodes come producers first.
  void Visit(const Node& node) {
    if (node.outputs.size() != 1 || !node.output() || !IsPointwise(node)) return;
    Function function;
    for (Value* input : node.inputs) {
      if (!input || (input->is_constant() && input->constant.size() == 1)) continue;
      const auto found = functions_.find(input);
      const bool continues = found != functions_.end() && found->second.length < kLongestChain;
      Value* source = continues                                ? found->second.source
                      : IsByte(input) && !input->is_constant() ? input
                                                               : nullptr;
      if (!source || (function.source && function.source != source)) return;
      function.source = source;
      function.length = std::max(function.length, continues ? found->second.length + 1 : 1);
    }
    if (function.source && SameShape(function.source->type, node.output()->type))
      functions_[node.output()] = function;
  }

  // Null unless the value is such a function.
  Value* SourceOf(const Value* value) const {
    const auto found = functions_.find(value);
    return found == functions_.end() ? nullptr : found->second.source;
  }

  // The value for each code of its source.
  Tensor ResultsOf(const Value& value) {
    Function& function = functions_.at(&value);
    if (function.results) return function.results;
    std::vector<Datum> operands;
    for (const Value* input : value.producer->inputs) {
      operands.emplace_back(!input                     ? Tensor()
                            : input->is_constant()     ? input->constant.Reshaped({})
                            : input == function.source ? EveryCode(input->type.element)
                                                       : ResultsOf(*input));
    }
    return function.results = EvaluateNode(model_, *value.producer, operands).front().tensor;
  }

 private:
  struct Function {
    Value* source = nullptr;
    int length = 0;
    Tensor results;
  };

  // Integer arithmetic is left out, since it may fail on a code that never occurs.
  bool IsPointwise(const Node& node) const {
    if (QuantizesToBytes(&node) || DequantizesBytes(&node)) return true;
    const ElementType type = node.output()->type.element;
    return HasTrait(node, kElementwise) && (type == ElementType::kFloat32 || type == ElementType::kBool) &&
           IsDeterministic(node) && MissingKernel(model_, node).empty();
  }

  const Model& model_;
  std::unordered_map<const Value*, Function> functions_;
};

struct Tabulated {
  Node* quantize;
  Value* source;
  Tensor table;
};

}  // namespace

void TabulateChains(Rewriter& rewriter) {
  const std::vector<Node*> nodes = SortedNodes(rewriter.model().graph());
  FunctionsOfCodes functions(rewriter.model());
  for (const Node* node : nodes) functions.Visit(*node);

  // Readers come first, so a value's readers are all in tables or left as they are by the time it is asked.
  std::vector<bool> is_tabulated(rewriter.model().node_count());
  std::vector<Tabulated> chains;
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    Node& node = **next;
    Value* source = functions.SourceOf(node.output());
    if (!source) continue;
    const bool is_inner = std::ranges::all_of(node.output()->uses, [&](const Use& use) {
      return is_tabulated[use.node->id] && functions.SourceOf(use.node->output()) == source;
    });
    if (!is_inner && QuantizesToBytes(&node))
      chains.push_back({&node, source, functions.ResultsOf(*node.output())});
    is_tabulated[node.id] = is_inner || QuantizesToBytes(&node);
  }
  for (const Tabulated& chain : chains) {
    rewriter.Apply("tabulate", *chain.quantize, [&](Builder& builder) {
      Value* result = chain.source;
      if (chain.table != EveryCode(result->type.element)) {
        Value* indices = builder.Make("Cast", {result}, {{"to", static_cast<int64_t>(ElementType::kInt32)}});
        result = builder.Make("Gather", {builder.Constant(chain.table), indices});
      }
      builder.ReplaceEqual(*chain.quantize->output(), result);
    });
  }
}

}  // namespace graphweld
