#include "verify/regions.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/editor.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/op.h"
#include "passes/convert/interface.h"
#include "support/error.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

// Inputs, with null for those left out, and then the computed values that subgraphs capture.
std::vector<Value*> OperandSlots(const Node& node) {
  std::vector<Value*> operands = node.inputs;
  for (Value* captured : Captures(node)) {
    if (!captured->is_constant()) operands.push_back(captured);
  }
  return operands;
}

void Redirect(Value& from, Value& to) {
  for (const Use& use : std::vector(from.uses)) Relink(*use.node, use.index, &to);
}

// An Identity needs no kernel, whatever its type: its readers can take its operand.
void BypassCopies(Model& model) {
  for (Node* node : SortedNodes(model.graph())) {
    if (node->Is("Identity")) Redirect(*node->output(), *node->input(0));
  }
}

// The nodes without a kernel that some output depends on.
std::vector<Node*> FindOpaque(const Model& model) {
  std::vector<Node*> nodes = SortedNodes(model.graph());
  std::unordered_set<const Value*> needed(model.graph().outputs().begin(), model.graph().outputs().end());
  std::vector<Node*> opaque;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (std::ranges::none_of((*node)->outputs,
                             [&](const Value* value) { return value && needed.contains(value); })) {
      continue;
    }
    for (const Value* operand : OperandSlots(**node)) needed.insert(operand);
    if (!(*node)->Is("Identity") && !MissingKernel(model, **node).empty()) opaque.push_back(*node);
  }
  std::ranges::reverse(opaque);
  return opaque;
}

Type StandInType(const Value& result, bool like_operands) {
  Type type{result.type.kind, result.type.element, result.type.shape};
  const Value* first = result.producer->input(0);
  if (type.kind == TypeKind::kUnknown) type.kind = result.declared.kind;
  if (type.kind == TypeKind::kUnknown) type.kind = TypeKind::kTensor;
  if (type.element == ElementType::kUnknown) type.element = result.declared.element;
  if (type.element == ElementType::kUnknown) {
    type.element = first && IsFloat(first->type.element) ? first->type.element : ElementType::kFloat32;
  }
  if (!type.shape) type.shape = result.declared.shape;
  if (!type.shape && first && like_operands) type.shape = first->type.shape;
  return type;
}

void StandIn(Model& model, Value* result, const std::string& name, const Type& type) {
  Value& input = model.NewValue(name);
  input.type = input.declared = type;
  Model::AddInput(model.graph(), input);
  if (result) Redirect(*result, input);
}

void DropEvidentOutputs(Regions& regions) {
  const Graph &ours = regions.pair.expected.graph(), &theirs = regions.pair.actual.graph();
  std::unordered_map<const Value*, const Value*> counterparts;
  for (size_t i = 0; i < ours.inputs.size(); ++i) counterparts[ours.inputs[i]] = theirs.inputs[i];
  std::vector<Value*> expected, actual;
  std::vector<std::string> names;
  std::vector<int> readers;
  for (size_t i = 0; i < regions.readers.size(); ++i) {
    Value *a = ours.outputs()[i], *b = theirs.outputs()[i];
    if (a->is_constant() ? a->constant == b->constant : counterparts[a] == b) continue;
    expected.push_back(a);
    actual.push_back(b);
    names.push_back(ours.output_declarations[i].name);
    readers.push_back(regions.readers[i]);
  }
  SetOutputs(regions.pair.expected, expected, names);
  SetOutputs(regions.pair.actual, actual, names);
  regions.readers = std::move(readers);
}

void KeepOutputs(Model& model, std::span<const int> outputs) {
  std::vector<Value*> values;
  std::vector<std::string> names;
  for (int output : outputs) {
    values.push_back(model.graph().outputs()[output]);
    names.push_back(model.graph().output_declarations[output].name);
  }
  SetOutputs(model, values, names);
  EraseUnusedNodes(model);
}

}  // namespace

std::vector<NodePair> OpaqueNodes(const ModelPair& pair) {
  const std::vector<Node*> expected = FindOpaque(pair.expected), actual = FindOpaque(pair.actual);
  const std::vector<NodePair> pairs = PairNodes(expected, actual, /*by_order=*/true);
  std::unordered_set<const Node*> matched;
  for (const NodePair& ids : pairs) {
    const Node &a = pair.expected.node(ids.expected), &b = pair.actual.node(ids.actual);
    // Operands are compared by value later, so a constant may stand where a computed one stood.
    const bool alike = a.Subgraphs().empty()
                           ? a.domain == b.domain && a.inputs.size() == b.inputs.size() &&
                                 std::ranges::is_permutation(a.attributes, b.attributes)
                           : SameWork(a, b) && OperandSlots(a).size() == OperandSlots(b).size();
    if (alike) matched.insert({&a, &b});
  }
  // A node that only the first model has may lie in a branch that is never taken; it is refused if it runs.
  for (const Node* node : actual) {
    if (matched.contains(node)) continue;
    Fail(ErrorKind::kUnsupported, "there is no kernel for ", MissingKernel(pair.actual, *node),
         ", and the node ", node->Label(), " is not the same in both models");
  }
  return pairs;
}

bool ForceBranches(ModelPair& pair, bool condition) {
  const auto ifs = [](const Model& model) {
    std::vector<Node*> nodes = FindOpaque(model);
    std::erase_if(nodes, [](const Node* node) { return !node->Is("If"); });
    return nodes;
  };
  const auto force = [&](Model& model, Node& node) {
    Model::AddOutput(model.graph(), *node.input(0), {node.input(0)->name});
    Editor editor(model);
    const Graph& branch = *Op(node).Subgraph(condition ? "then_branch" : "else_branch");
    const std::vector<Value*> results = editor.Inline(branch, model.graph(), {});
    for (Value* output : node.outputs) {
      if (output) Redirect(*output, *results[output->output_index]);
    }
    editor.Erase(node);
    editor.Commit();
  };
  const std::vector<NodePair> pairs = PairNodes(ifs(pair.expected), ifs(pair.actual), /*by_order=*/true);
  if (pairs.empty()) return false;
  for (const NodePair& ids : pairs) {
    force(pair.expected, pair.expected.node(ids.expected));
    force(pair.actual, pair.actual.node(ids.actual));
  }
  InferModel(pair.expected);
  InferModel(pair.actual);
  ForceBranches(pair, condition);
  return true;
}

std::vector<NodePair> UntouchedNodes(const ModelPair& shaped) {
  const auto same_layout = [](const Value* a, const Value* b) {
    return !a || !Contradicts(a->type, b->type);
  };
  // Integers are shapes and indices, whose values rewrites rely on.
  const auto is_data = [&](const Value* value) {
    return !value || (value->type.is_tensor() && IsFloat(value->type.element) && value->type.StaticDims());
  };
  std::vector<NodePair> pairs =
      PairNodes(SortedNodes(shaped.expected.graph()), SortedNodes(shaped.actual.graph()), /*by_order=*/false);
  std::erase_if(pairs, [&](const NodePair& ids) {
    const Node &a = shaped.expected.node(ids.expected), &b = shaped.actual.node(ids.actual);
    return !(a.Subgraphs().empty() && SameWork(a, b) && std::ranges::all_of(a.outputs, is_data) &&
             std::ranges::equal(a.inputs, b.inputs, same_layout) &&
             std::ranges::equal(a.outputs, b.outputs, same_layout));
  });
  return pairs;
}

Regions CutAround(const ModelPair& shaped, std::span<const NodePair> held, bool like_operands) {
  Regions regions{shaped.Clone()};
  Model &expected = regions.pair.expected, &actual = regions.pair.actual;
  regions.readers.assign(actual.graph().outputs().size(), -1);
  regions.writers.assign(actual.graph().inputs.size(), -1);
  std::unordered_map<int, int> places;
  for (int i = 0; i < std::ssize(held); ++i) places.try_emplace(held[i].expected, i);

  for (Node* node : SortedNodes(expected.graph())) {
    const auto place = places.find(node->id);
    if (place == places.end()) {
      TryInferNode(*node);  // Passes on the shapes that were guessed.
      continue;
    }
    const Node& other = actual.node(held[place->second].actual);
    const std::vector<Value*> ours = OperandSlots(*node), theirs = OperandSlots(other);
    for (size_t i = 0; i < ours.size(); ++i) {
      if (!ours[i] || !theirs[i]) continue;
      Model::AddOutput(expected.graph(), *ours[i], {ours[i]->name});
      Model::AddOutput(actual.graph(), *theirs[i], {ours[i]->name});
      regions.readers.push_back(place->second);
    }
    for (Value* result : node->outputs) {
      if (!result) continue;
      const std::string name = StrCat(result->name, "#", regions.writers.size());
      const Type type = StandInType(*result, like_operands);
      StandIn(actual, other.output(result->output_index), name, type);
      StandIn(expected, result, name, type);
      regions.writers.push_back(place->second);
    }
  }
  BypassCopies(expected);
  BypassCopies(actual);
  DropEvidentOutputs(regions);
  return regions;
}

GraphPiece PieceOf(const Regions& regions, std::span<const int> outputs) {
  GraphPiece piece{regions.pair.Clone()};
  KeepOutputs(piece.pair.expected, outputs);
  KeepOutputs(piece.pair.actual, outputs);
  std::vector<Value*>&ours = piece.pair.expected.graph().inputs, &theirs = piece.pair.actual.graph().inputs;
  for (int i = 0; i < std::ssize(ours); ++i) {
    if (ours[i]->uses.empty() && theirs[i]->uses.empty()) continue;
    ours[piece.inputs.size()] = ours[i];
    theirs[piece.inputs.size()] = theirs[i];
    piece.inputs.push_back(i);
  }
  for (Model* model : {&piece.pair.expected, &piece.pair.actual}) {
    model->graph().inputs.resize(piece.inputs.size());
    InferModel(*model);
  }
  return piece;
}

std::vector<std::vector<int>> GroupOutputs(const Regions& regions, double bytes) {
  std::unordered_set<const Value*> counted;
  const auto added_bytes = [&](int output) {
    double total = 0;
    std::vector<const Value*> pending = {regions.pair.expected.graph().outputs()[output],
                                         regions.pair.actual.graph().outputs()[output]};
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      if (!value || !counted.insert(value).second) continue;
      total += BytesOfStatic(*value);
      if (value->producer) std::ranges::copy(OperandSlots(*value->producer), std::back_inserter(pending));
    }
    return total;
  };
  std::vector<std::vector<int>> groups;
  double filled = 0;
  for (int output = 0; output < std::ssize(regions.readers); ++output) {
    filled += added_bytes(output);
    if (groups.empty() || filled > bytes) {
      counted.clear();
      filled = added_bytes(output);
      groups.emplace_back();
    }
    groups.back().push_back(output);
  }
  return groups;
}

}  // namespace graphweld
