#include "graph/editor.h"

#include <algorithm>
#include <utility>

#include "graph/traversal.h"
#include "support/error.h"

namespace graphweld {
namespace {

template <typename T>
void KeepAliveOnce(std::vector<T*>& items) {
  std::erase_if(items, [](const T* item) { return !item->alive; });
  std::ranges::sort(items, {}, &T::id);
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

// Whether the other outputs of a value's producer are unused. The search starts beside the value. From the
// front, the outputs of a wide Split would take quadratic time to lose theirs one by one.
bool AreSiblingsUnused(const Value& released) {
  const std::vector<Value*>& outputs = released.producer->outputs;
  for (size_t step = 1; step < outputs.size(); ++step) {
    const Value* other = outputs[(released.output_index + step) % outputs.size()];
    if (other && !other->uses.empty()) return false;
  }
  return true;
}

}  // namespace

bool CanBecomeOutput(const Value& value, const Graph& graph) {
  return value.is_constant() || (value.producer && value.graph == &graph && !value.IsGraphOutput());
}

Value* Editor::AddConstant(Tensor tensor, std::string name) {
  Value* value = &model_.NewConstant(std::move(name), std::move(tensor));
  pending_.released.push_back(value);  // Dropped at the commit unless something reads it by then.
  undo_.push_back([value] {
    value->alive = false;
    value->constant = {};
  });
  return value;
}

Node* Editor::AddNode(Graph& graph, NodeSpec spec) {
  const int opset = spec.opset ? spec.opset : model_.OpsetOf(spec.domain);
  Node* node = &model_.NewNode(graph, std::move(spec.op), std::move(spec.domain), opset);
  if (first_new_node_ < 0) first_new_node_ = node->id;
  node->name = std::move(spec.name);
  for (Value* input : spec.inputs) Model::AddInput(*node, input);
  for (Attribute& attribute : spec.attributes) Model::AddAttribute(*node, std::move(attribute));
  for (int i = 0; i < spec.output_count; ++i) Model::AddOutput(*node, &model_.NewValue(""));
  pending_.added.push_back(node);
  undo_.push_back([node] {
    for (int i = 0; i < std::ssize(node->inputs); ++i) Relink(*node, i, nullptr);
    for (Value* output : node->outputs) {
      if (output) output->alive = false;
    }
    node->alive = false;
  });
  return node;
}

void Editor::Link(Node& node, int index, Value* value) {
  Value* old = node.inputs[index];
  if (old) pending_.released.push_back(old);
  pending_.former_inputs.push_back({&node, index, old});
  Relink(node, index, value);
  undo_.push_back([&node, index, old] { Relink(node, index, old); });
}

void Editor::NoteModified(Node& node) {
  if (!IsNew(node)) pending_.modified.push_back(&node);
}

void Editor::NoteEdit(Node& node) {
  if (!IsNew(node)) pending_.edits.push_back({&node, node.attributes});
  NoteModified(node);
}

void Editor::SetInput(Node& node, int index, Value* value) {
  if (node.input(index) == value) return;
  const auto resize = [&node](size_t count) {
    node.inputs.resize(count);
    node.use_slots.resize(count);
  };
  if (index >= std::ssize(node.inputs)) {
    undo_.push_back([resize, count = node.inputs.size()] { resize(count); });
    resize(index + 1);
  }
  NoteEdit(node);
  Link(node, index, value);
}

void Editor::SetAttribute(Node& node, const std::string& name, AttributeValue value) {
  if (const AttributeValue* old = node.FindAttribute(name); old && *old == value) return;
  NoteEdit(node);
  undo_.push_back([&node, attributes = node.attributes] { node.attributes = attributes; });
  std::erase_if(node.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  Model::AddAttribute(node, {name, std::move(value)});
}

void Editor::RemoveAttribute(Node& node, const std::string& name) {
  if (!node.FindAttribute(name)) return;
  NoteEdit(node);
  undo_.push_back([&node, attributes = node.attributes] { node.attributes = attributes; });
  std::erase_if(node.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
}

void Editor::ReplaceAllUses(Value& old, Value& replacement) {
  if (&old == &replacement) return;
  if (replacement.name.empty()) {
    replacement.name = old.name;
    undo_.push_back([&replacement] { replacement.name.clear(); });
  }
  if (!old.uses.empty()) pending_.replaced.emplace_back(&old, &replacement);
  for (const Use& use : std::vector(old.uses)) {
    if (IsNew(*use.node)) continue;
    Value* value = &replacement;
    if (use.node->is_sink() && !CanBecomeOutput(replacement, *use.node->graph)) {
      const bool is_that_identity = old.ProducedBy("Identity") && old.producer->input(0) == &replacement;
      if (is_that_identity) continue;
      value = AddNode(*use.node->graph, {.op = "Identity", .inputs = {&replacement}})->output();
      value->name = old.name;
      value->type = replacement.type;
    } else if (use.node->is_sink() && replacement.is_constant() && replacement.IsGraphOutput()) {
      value = AddConstant(replacement.constant, old.name);  // Each output has a name of its own.
    }
    Link(*use.node, use.index, value);
    NoteModified(*use.node);
  }
}

void Editor::Erase(Node& node) {
  if (!node.alive) return;
  Ensure(IsUnused(node), "a ", node.op, " node is erased while it is read");
  for (Graph* body : node.Subgraphs()) {
    for (int i = 0; i < std::ssize(body->outputs()); ++i) Link(*body->sink, i, nullptr);
    const std::vector<Node*> inner = SortedNodes(*body);
    std::for_each(inner.rbegin(), inner.rend(), [this](Node* next) { Erase(*next); });
  }
  for (int i = 0; i < std::ssize(node.inputs); ++i) Link(node, i, nullptr);
  const auto set_alive = [&node](bool alive) {
    node.alive = alive;
    for (Value* output : node.outputs) {
      if (output) output->alive = alive;
    }
  };
  set_alive(false);
  undo_.push_back([set_alive] { set_alive(true); });
  pending_.erased.push_back(&node);
}

void Editor::EraseUnused() {
  // Readers were added after their producers, and erasing a node releases its inputs in turn.
  for (size_t i = pending_.added.size(); i-- > 0;) {
    if (Node* node = pending_.added[i]; !node->outputs.empty() && IsUnused(*node)) Erase(*node);
  }
  for (size_t i = 0; i < pending_.released.size(); ++i) {
    Value* value = pending_.released[i];
    if (!value->alive || !value->uses.empty()) continue;
    if (value->is_constant()) {
      value->alive = false;
      value->constant = {};
    } else if (value->producer && AreSiblingsUnused(*value)) {
      Erase(*value->producer);
    }
  }
}

Change Editor::Commit() {
  EraseUnused();
  Change change = std::exchange(pending_, {});
  KeepAliveOnce(change.added);
  KeepAliveOnce(change.modified);
  KeepAliveOnce(change.released);
  std::erase_if(change.erased, [&](const Node* node) { return IsNew(*node); });
  undo_.clear();
  first_new_node_ = -1;
  return change;
}

void Editor::Rollback() {
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
  pending_ = {};
  first_new_node_ = -1;
}

}  // namespace graphweld
