#include "verify/model_pair.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "passes/convert/interface.h"
#include "passes/pipeline/pipeline.h"
#include "support/error.h"

namespace graphweld {
namespace {

bool Draws(const Node& node) {
  return HasTrait(node, kRandom) || (node.Is("Dropout") && !IsDeterministic(node));
}

std::string ResultName(const Node& node) {
  const auto named = std::ranges::find_if(node.outputs, [](const Value* value) { return value != nullptr; });
  return named == node.outputs.end() ? "" : (*named)->name;
}

// Nodes that cannot simply be run are looked for in the graph, so functions that hold some are expanded.
Model Expanded(const Model& model) {
  Model copy = model.Clone();
  const bool expands = std::ranges::any_of(model.functions, [&](const Function& function) {
    return std::ranges::any_of(AllNodes(*function.body), [&](const Node* node) {
      return Draws(*node) || !MissingKernel(model, *node).empty();
    });
  });
  if (expands) RunPipeline(copy, {.steps = {{.group = {{"inline_functions"}}}}});
  return copy;
}

void SeedDraws(ModelPair& pair) {
  const auto draws = [](const Model& model) {
    std::vector<Node*> nodes = AllNodes(model.graph());
    std::erase_if(nodes, [](const Node* node) { return !Draws(*node) || node->FindAttribute("seed"); });
    return nodes;
  };
  const auto seed = [](Node& node, const std::string& name) {
    if (node.FindAttribute("seed")) return;
    const int64_t number = std::hash<std::string>()(name) % (1 << 24);  // Exact as a float.
    Model::AddAttribute(node,
                        {"seed", node.Is("Dropout") ? AttributeValue(number) : static_cast<float>(number)});
  };
  const std::vector<Node*> expected = draws(pair.expected), actual = draws(pair.actual);
  for (const NodePair& ids : PairNodes(expected, actual, /*by_order=*/true)) {
    seed(pair.actual.node(ids.actual), ResultName(pair.expected.node(ids.expected)));
  }
  for (const std::vector<Node*>* nodes : {&expected, &actual}) {
    for (Node* node : *nodes) seed(*node, ResultName(*node));
  }
}

// Sizes that only the second model fixes hold for the comparison.
void Narrow(Type& type, const Type& other) {
  if (!type.shape) type.shape = other.shape;
  for (int axis = 0; axis < other.rank(); ++axis) {
    if (other.dim(axis).is_constant()) (*type.shape)[axis] = other.dim(axis);
  }
}

void Freeze(Model& model, Value& input) {
  Value& constant = model.NewConstant(input.name, input.default_value);
  for (const Use& use : std::vector(input.uses)) Relink(*use.node, use.index, &constant);
}

void LineUpInputs(ModelPair& pair) {
  std::unordered_map<std::string, Value*> others;
  for (Value* input : pair.actual.graph().inputs) others[input->name] = input;
  std::vector<Value*> matched;
  bool narrowed = false;
  for (Value* input : pair.expected.graph().inputs) {
    Value* other = nullptr;
    if (const auto found = others.extract(input->name)) {
      other = found.mapped();
      Require(!Contradicts(input->declared, other->declared), "the input '", input->name, "' is ",
              other->declared.ToString(), ", not ", input->declared.ToString());
      const Type before = input->declared;
      Narrow(input->declared, other->declared);
      narrowed |= input->declared != before;
    } else {
      // Tools drop inputs that are unused, or turn defaults into constants.
      if (input->default_value) Freeze(pair.expected, *input);
      other = &pair.actual.NewValue(input->name);
      other->graph = &pair.actual.graph();
      other->type = other->declared = input->declared;
      other->default_value = input->default_value;
    }
    matched.push_back(other);
  }
  for (Value* input : pair.actual.graph().inputs) {
    if (!others.contains(input->name)) continue;
    Require(input->default_value || input->uses.empty(), "only the second model has the input '", input->name,
            "'");
    if (input->default_value) Freeze(pair.actual, *input);
  }
  pair.actual.graph().inputs = std::move(matched);
  if (narrowed) InferModel(pair.expected);
}

void LineUpOutputs(ModelPair& pair) {
  const Graph& graph = pair.actual.graph();
  std::unordered_map<std::string, Value*> others;
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    others[graph.output_declarations[i].name] = graph.outputs()[i];
  std::vector<Value*> values;
  std::vector<std::string> names;
  for (const OutputDeclaration& output : pair.expected.graph().output_declarations) {
    Require(others.contains(output.name), "only the first model has the output '", output.name, "'");
    values.push_back(others[output.name]);
    names.push_back(output.name);
  }
  SetOutputs(pair.actual, values, names);
}

// Values are the same if they are equal constants, or have always stood in the same places.
class Likeness {
 public:
  bool Nodes(const Node& a, const Node& b) {
    const auto same_attribute = [&](const Attribute& ours) {
      const AttributeValue* theirs = b.FindAttribute(ours.name);
      if (!theirs || theirs->index() != ours.value.index()) return false;
      const auto* body = std::get_if<Graph*>(&ours.value);
      return body ? Graphs(**body, *std::get<Graph*>(*theirs)) : ours.value == *theirs;
    };
    return a.op == b.op && a.domain == b.domain && a.attributes.size() == b.attributes.size() &&
           Values(a.inputs, b.inputs) && Values(a.outputs, b.outputs) &&
           std::ranges::all_of(a.attributes, same_attribute);
  }

  bool Graphs(const Graph& a, const Graph& b) {
    return Values(a.inputs, b.inputs) &&
           std::ranges::equal(SortedNodes(a), SortedNodes(b),
                              [&](Node* x, Node* y) { return Nodes(*x, *y); }) &&
           Values(a.outputs(), b.outputs());
  }

 private:
  bool Values(const std::vector<Value*>& a, const std::vector<Value*>& b) {
    return std::ranges::equal(a, b, [&](const Value* x, const Value* y) {
      if (!x || !y) return x == y;
      if (x->is_constant() || y->is_constant()) return x->constant == y->constant;
      return counterparts_.try_emplace(x, y).first->second == y;
    });
  }

  std::unordered_map<const Value*, const Value*> counterparts_;
};

}  // namespace

ModelPair LineUp(const Model& expected, const Model& actual) {
  ModelPair pair{Expanded(expected), Expanded(actual)};
  SeedDraws(pair);
  LineUpInputs(pair);
  LineUpOutputs(pair);
  return pair;
}

std::vector<NodePair> PairNodes(std::span<Node* const> expected, std::span<Node* const> actual,
                                bool by_order) {
  std::vector<NodePair> pairs;
  std::unordered_set<const Node*> taken;
  const auto pair_by = [&](std::string (*key)(const Node&), bool in_order) {
    std::map<std::pair<std::string, std::string>, std::array<std::vector<const Node*>, 2>> groups;
    for (int side = 0; side < 2; ++side) {
      for (const Node* node : side == 0 ? expected : actual) {
        if (!taken.contains(node)) groups[{node->op, key(*node)}][side].push_back(node);
      }
    }
    for (const auto& [name, sides] : groups) {
      const bool unique = !name.second.empty() && sides[0].size() == 1;
      if (sides[0].size() != sides[1].size() || !(unique || in_order)) continue;
      for (size_t i = 0; i < sides[0].size(); ++i) {
        pairs.push_back({sides[0][i]->id, sides[1][i]->id});
        taken.insert({sides[0][i], sides[1][i]});
      }
    }
  };
  pair_by(ResultName, false);
  pair_by([](const Node& node) { return node.name; }, false);
  if (by_order) pair_by([](const Node& node) { return node.domain; }, true);
  return pairs;
}

bool SameWork(const Node& a, const Node& b) { return Likeness().Nodes(a, b); }
bool SameGraph(const Graph& a, const Graph& b) { return Likeness().Graphs(a, b); }

void SetOutputs(Model& model, std::span<Value* const> values, std::span<const std::string> names) {
  std::vector<OutputDeclaration> declarations;
  declarations.reserve(names.size());
  for (const std::string& name : names) declarations.push_back({name});
  ReplaceOutputs(model, values, std::move(declarations));
}

}  // namespace graphweld
