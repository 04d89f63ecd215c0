// Adds nodes next to one that is being lowered. Unlike a Builder, it lets element types change.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graph/editor.h"
#include "ops/infer/inference.h"
#include "support/text.h"

namespace graphweld::precision {

class NodeWriter {
 public:
  // New nodes go into the anchor's graph and are named after it.
  NodeWriter(Editor& editor, const Node& anchor)
      : editor_(editor), graph_(*anchor.graph), name_(anchor.name.empty() ? anchor.op : anchor.name) {}

  Value* Constant(Tensor tensor, std::string name = "") {
    return editor_.AddConstant(std::move(tensor), std::move(name));
  }

  Node* AddNode(const std::string& op, std::vector<Value*> inputs, std::vector<Attribute> attributes = {},
                int output_count = 1) {
    Node* node = editor_.AddNode(graph_, {.op = op,
                                          .inputs = std::move(inputs),
                                          .attributes = std::move(attributes),
                                          .output_count = output_count,
                                          .name = StrCat(name_, "/", op)});
    TryInferNode(*node);
    return node;
  }
  Value* Add(const std::string& op, std::vector<Value*> inputs, std::vector<Attribute> attributes = {}) {
    return AddNode(op, std::move(inputs), std::move(attributes))->output();
  }
  Value* Cast(Value* value, ElementType type) {
    return Add("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
  }

 private:
  Editor& editor_;
  Graph& graph_;
  std::string name_;
};

}  // namespace graphweld::precision
