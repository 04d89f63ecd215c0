// Builds the shape tensors that a graph still needs anew, from their symbolic values. Their parts are shared,
// so the graph is rebuilt as a whole, and only if that takes fewer nodes or reads fewer computed tensors: a
// Shape of an intermediate result keeps it from being fused.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/traversal.h"
#include "ops/schema/op.h"
#include "passes/pipeline/entry_points.h"
#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

constexpr size_t kMaxSources = 256;

bool ExprLess(const Expr& a, const Expr& b) { return Expr::Order(a, b) < 0; }

struct ShapeLess {
  bool operator()(const Shape& a, const Shape& b) const {
    return std::ranges::lexicographical_compare(a, b, ExprLess);
  }
};

bool IsShapeNode(const Node& node) {
  return node.is_standard() && node.outputs.size() == 1 && node.output() && node.output()->type.elements &&
         node.Subgraphs().empty();
}

// Makes shape tensors out of the dimensions of other tensors, each at most once.
class Synthesizer {
 public:
  explicit Synthesizer(Builder& builder) : builder_(builder) {}

  // Earlier sources are preferred.
  void AddSource(Value* value) {
    if (!value->type.is_tensor() || !value->type.shape || sources_.size() == kMaxSources) return;
    if (std::ranges::any_of(*value->type.shape, [&](const Expr& dim) { return !IsDimension(dim); }))
      sources_.push_back(value);
  }
  // A tensor of one element that is no dimension, such as a difference of two, is used as it is.
  void AddElement(Value* value) {
    const Shape& element = *value->type.elements;
    if (element.size() == 1) (value->type.rank() == 0 ? scalars_ : vectors_)[element] = value;
  }

  bool IsDimension(const Expr& element) const { return element.is_constant() || SourceOf({&element, 1}); }
  bool Has(const Expr& element) const {
    return IsDimension(element) || scalars_.contains({element}) || vectors_.contains({element});
  }
  bool HasAll(const Shape& elements) const {
    return std::ranges::all_of(elements, [&](const Expr& element) { return Has(element); });
  }

  Value* Scalar(const Expr& element) {
    Value*& scalar = scalars_[{element}];
    if (scalar) return scalar;
    Value* source = SourceOf({&element, 1});
    return scalar =
               source ? Pick(*source, {element}, {}) : builder_.Make("Squeeze", {vectors_.at({element})});
  }

  Value* Vector(const Shape& elements) {
    if (const auto constants = ToConstants(elements)) return builder_.Ints(*constants);
    Value*& vector = vectors_[elements];
    if (vector) return vector;
    if (Value* source = SourceOf(elements)) return vector = Pick(*source, elements, {std::ssize(elements)});
    if (elements.size() == 1)
      return vector = builder_.Make("Unsqueeze", {scalars_.at(elements)}, {{"axes", IntList({0})}});
    std::vector<Value*> pieces;
    for (size_t start = 0; start < elements.size();) {
      const Shape run = LongestRun(std::span(elements).subspan(start));
      pieces.push_back(Vector(run));
      start += run.size();
    }
    return vector = builder_.Make("Concat", pieces, {{"axis", int64_t{0}}});
  }

 private:
  // The first source that has all of these among its dimensions.
  Value* SourceOf(std::span<const Expr> elements) const {
    const auto found = std::ranges::find_if(sources_, [&](const Value* source) {
      const Shape& shape = *source->type.shape;
      return std::ranges::all_of(
          elements, [&](const Expr& element) { return std::ranges::find(shape, element) != shape.end(); });
    });
    return found == sources_.end() ? nullptr : *found;
  }

  // Constants, or else what is there already, a source's whole shape, or one element.
  Shape LongestRun(std::span<const Expr> rest) const {
    if (rest[0].is_constant()) return Shape(rest.begin(), std::ranges::find_if_not(rest, &Expr::is_constant));
    for (Shape run(rest.begin(), rest.end());; run.pop_back()) {
      const auto made = vectors_.find(run);
      const Value* source = SourceOf(run);
      const bool in_order = source && !std::ranges::search(*source->type.shape, run).empty();
      const bool has_part = vectors_.contains({run[0]}) && vectors_.contains({run.back()});
      if (run.size() == 1 || (made != vectors_.end() && made->second) ||
          (source && source->type.shape == run) || (in_order && !has_part && !run.back().is_constant())) {
        return run;
      }
    }
  }

  Value* Pick(Value& source, const Shape& elements, const Dims& dims) {
    const Shape& shape = *source.type.shape;
    const auto part = std::ranges::search(shape, elements);
    if (!dims.empty() && elements == shape) return builder_.Make("Shape", {&source});
    if (!dims.empty() && !part.empty() && builder_.model().OpsetOf() >= 15) {
      return builder_.Make(
          "Shape", {&source},
          {{"start", int64_t{part.begin() - shape.begin()}}, {"end", int64_t{part.end() - shape.begin()}}});
    }
    std::vector<int64_t> axes;
    for (const Expr& element : elements) axes.push_back(std::ranges::find(shape, element) - shape.begin());
    return builder_.Make("Gather", {Vector(shape), builder_.Constant(Tensor::Int64s(axes).Reshaped(dims))});
  }

  Builder& builder_;
  std::vector<Value*> sources_;
  std::map<Shape, Value*, ShapeLess> vectors_, scalars_;
};

// For a Reshape, any target with the same result will do. Its own sizes are the most likely to be shared.
std::optional<Shape> SimplerTarget(const Node& reshape, const Synthesizer& synthesizer) {
  std::optional<Shape> target = reshape.output()->type.shape;
  if (!target || std::ranges::any_of(*target, [](const Expr& dim) { return dim.Range().low < 1; }))
    return std::nullopt;
  const auto missing =
      std::ranges::find_if(*target, [&](const Expr& dim) { return !synthesizer.IsDimension(dim); });
  if (missing != target->end()) *missing = -1;
  return synthesizer.HasAll(*target) ? target : std::nullopt;
}

// What the operand can be built from anew; nothing when it cannot be.
std::optional<Shape> Recipe(const Node& reader, int index, const Synthesizer& synthesizer) {
  const Type& type = reader.input(index)->type;
  if (!type.elements || type.element != ElementType::kInt64 || type.rank() > 1 || ToConstants(*type.elements))
    return std::nullopt;
  if (reader.Is("Reshape") && index == 1) {
    if (auto target = SimplerTarget(reader, synthesizer)) return target;
  }
  return synthesizer.HasAll(*type.elements) ? type.elements : std::nullopt;
}

struct Cost {
  int64_t nodes = 0, computed_tensors_read = 0;
  auto operator<=>(const Cost&) const = default;
};

// Of the shape nodes that something else than a shape node needs. `nodes` has producers first.
Cost CostOf(const std::vector<Node*>& nodes) {
  Cost cost;
  std::unordered_set<int> dead;
  for (auto next = nodes.rbegin(); next != nodes.rend(); ++next) {
    const Node& node = **next;
    if (!IsShapeNode(node)) continue;
    if (std::ranges::all_of(node.output()->uses,
                            [&](const Use& use) { return dead.contains(use.node->id); })) {
      dead.insert(node.id);
    } else {
      ++cost.nodes;
      cost.computed_tensors_read += node.op == "Shape" && node.input(0)->producer;
    }
  }
  return cost;
}

void Rebuild(Builder& builder, const Graph& graph, const std::vector<Node*>& nodes) {
  const Cost before = CostOf(nodes);
  Synthesizer synthesizer(builder);
  for (Value* input : SizeSources(graph)) synthesizer.AddSource(input);
  // Producers first, so that a source never depends on a reader of what is made from it.
  for (Node* node : nodes) {
    if (node->Is("Shape")) synthesizer.AddSource(node->input(0));
    const bool gives_sizes = IsShapeNode(*node) && node->output()->type.element == ElementType::kInt64 &&
                             node->output()->type.rank() <= 1;
    if (gives_sizes && synthesizer.HasAll(*node->output()->type.elements)) continue;
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      const Value* operand = node->inputs[i];
      const std::optional<Shape> recipe =
          operand && operand->graph == &graph ? Recipe(*node, i, synthesizer) : std::nullopt;
      if (!recipe) continue;
      builder.editor().SetInput(
          *node, i,
          operand->type.rank() == 0 ? synthesizer.Scalar(recipe->front()) : synthesizer.Vector(*recipe));
    }
    if (gives_sizes) synthesizer.AddElement(node->output());
  }
  if (CostOf(SortedNodes(graph)) >= before) throw Refusal{"nothing is saved"};
}

}  // namespace

void ShapeTensorsPass(const PassContext& context) {
  for (const Graph* graph : AllGraphs(context.model().graph())) {
    if (graph->owner && !graph->owner->alive) continue;
    const std::vector<Node*> nodes = SortedNodes(*graph);
    const auto first = std::ranges::find_if(nodes, [](const Node* node) { return IsShapeNode(*node); });
    if (first == nodes.end()) continue;
    context.rewriter.Apply(context.name, **first, [&](Builder& builder) { Rebuild(builder, *graph, nodes); });
  }
}

}  // namespace graphweld
