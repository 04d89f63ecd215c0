#include "formats/dot.h"

#include <algorithm>
#include <vector>

#include "graph/traversal.h"
#include "support/files.h"
#include "support/json.h"

namespace graphweld {
namespace {

constexpr size_t kLongestLine = 200;
constexpr size_t kMostLines = 12;

// In a quoted label Graphviz gives a meaning to backslashes and to HTML entities.
std::string Label(std::vector<std::string> lines) {
  std::erase(lines, "");
  if (lines.size() > kMostLines) lines[kMostLines - 1] = "...";
  lines.resize(std::min(lines.size(), kMostLines));
  for (std::string& line : lines) {
    std::string escaped;
    for (const char character : ValidUtf8(line.substr(0, kLongestLine))) {
      if (character == '"' || character == '\\') escaped += '\\';
      escaped += static_cast<unsigned char>(character) < ' ' ? ' ' : character;
      if (character == '&') escaped += "amp;";
    }
    line = std::move(escaped);
  }
  return StrCat("label=\"", Join(lines, "\\n"), "\"");
}

std::string ConstantText(const Tensor& tensor) {
  const std::string type = StrCat(NameOf(tensor.type()), ListText(tensor.dims()));
  if (!IsPlain(tensor.type()) || tensor.size() > 6) return type;
  if (!IsFloat(tensor.type())) return StrCat(type, " = ", ListText(tensor.ToInts()));
  return tensor.size() == 1 ? StrCat(type, " = ", tensor.DoubleAt(0)) : type;
}

class Drawing {
 public:
  std::string Of(const Model& model) {
    AddGraph(model.graph());
    // An edge inside a cluster would pull both its ends into it.
    return StrCat(
        "digraph model {\nnode [shape=box, style=rounded, fontname=Helvetica, fontsize=10]\n"
        "edge [fontname=Helvetica, fontsize=8]\n",
        nodes_, edges_, "}\n");
  }

 private:
  void AddEdge(const Value& value, const std::string& reader) {
    if (value.is_constant()) return;
    const std::string source = value.producer ? StrCat("n", value.producer->id) : StrCat("v", value.id);
    edges_ +=
        StrCat(source, " -> ", reader, " [", Label({value.producer ? value.type.ToString() : ""}), "]\n");
  }

  void AddPort(const std::string& id, const std::string& name, const std::string& type) {
    nodes_ += StrCat(id, " [shape=ellipse, ", Label({name, type}), "]\n");
  }

  void AddNode(const Node& node) {
    const std::string id = StrCat("n", node.id);
    std::vector<std::string> lines = {node.domain.empty() ? node.op : StrCat(node.domain, ".", node.op),
                                      node.name};
    for (const Value* input : node.inputs) {
      if (input && input->is_constant()) lines.push_back(ConstantText(input->constant));
      if (input) AddEdge(*input, id);
    }
    nodes_ += StrCat(id, " [", Label(std::move(lines)), "]\n");
    for (const Attribute& attribute : node.attributes) {
      const auto* body = std::get_if<Graph*>(&attribute.value);
      if (!body) continue;
      nodes_ += StrCat("subgraph cluster_", (*body)->id, " {\n", Label({attribute.name}), "\n");
      AddGraph(**body);
      nodes_ += "}\n";
      for (size_t i = 0; i < (*body)->outputs().size(); ++i) {
        edges_ += StrCat("g", (*body)->id, "_", i, " -> ", id, " [style=dashed]\n");
      }
    }
  }

  void AddGraph(const Graph& graph) {
    for (const std::vector<Value*>* values : {&graph.inputs, &graph.opaque_values}) {
      for (const Value* value : *values) AddPort(StrCat("v", value->id), value->name, value->type.ToString());
    }
    for (const Node* node : SortedNodes(graph)) AddNode(*node);
    for (size_t i = 0; i < graph.outputs().size(); ++i) {
      const std::string id = StrCat("g", graph.id, "_", i);
      const Value& value = *graph.outputs()[i];
      AddPort(id, graph.output_declarations[i].name, value.is_constant() ? ConstantText(value.constant) : "");
      AddEdge(value, id);
    }
  }

  std::string nodes_, edges_;
};

}  // namespace

bool IsDotFile(const std::string& path) { return ExtensionOf(path) == ".dot" || ExtensionOf(path) == ".gv"; }

std::string DotText(const Model& model) { return Drawing().Of(model); }

}  // namespace graphweld
