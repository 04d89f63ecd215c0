// A Split whose parts are each cut into heads and transposed becomes one Reshape, one Transpose and a Split.
#include <algorithm>

#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "passes/rules/recognizers.h"
#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

struct Part {
  Node *view, *transpose;
  int64_t heads, size;
  Permutation permutation;
};

// The view must turn the last axis into two, and leave the others.
std::optional<Part> PartOf(const Value* value, const Graph* graph) {
  Node* view = value ? value->SoleUser() : nullptr;
  Node* transpose = IsView(view) && view->input(0) == value ? view->output()->SoleUser() : nullptr;
  if (!transpose || !transpose->Is("Transpose") || transpose->graph != graph || !value->type.shape)
    return std::nullopt;
  const Type& heads = view->output()->type;
  if (heads.rank() != value->type.rank() + 1 || !heads.dim(-1).is_constant() ||
      !heads.dim(-2).is_constant() ||
      !std::equal(value->type.shape->begin(), value->type.shape->end() - 1, heads.shape->begin())) {
    return std::nullopt;
  }
  return Part{view, transpose, *heads.dim(-2).constant(), *heads.dim(-1).constant(),
              PermutationOf(Op(*transpose), heads.rank())};
}

void BuildSplit(Builder& builder, const Node& split, const std::vector<Part>& parts,
                const Permutation& common) {
  std::vector<int64_t> sizes;
  Shape shape = *parts[0].view->output()->type.shape;
  const int head_axis = static_cast<int>(shape.size()) - 2;
  shape[head_axis] = 0;
  for (const Part& part : parts) {
    sizes.push_back(part.heads);
    shape[head_axis] = shape[head_axis] + part.heads;
  }
  Value* all = Permute(builder, ViewOnce(builder, split.input(0), shape), common);
  const Node* cut =
      builder.MakeNode("Split", {all}, {{"axis", Inverse(common)[head_axis]}, {"split", IntList(sizes)}},
                       static_cast<int>(parts.size()));
  for (size_t i = 0; i < parts.size(); ++i) {
    const Permutation rest = Permuted(Inverse(common), parts[i].permutation);
    builder.Replace(*parts[i].transpose->output(), Permute(builder, cut->output(i), rest));
  }
}

}  // namespace

std::optional<Recognition> RecognizeSplitHeads(const Model&, Node& split) {
  if (split.outputs.size() < 2 || split.outputs.size() > 8) return std::nullopt;
  std::vector<Part> parts;
  std::vector<Node*> nodes;
  for (const Value* output : split.outputs) {
    const std::optional<Part> part = PartOf(output, split.graph);
    if (!part || (!parts.empty() && part->size != parts[0].size)) return std::nullopt;
    parts.push_back(*part);
    nodes.insert(nodes.end(), {part->view, part->transpose});
  }
  if (AxisOf(split) != split.input(0)->type.rank() - 1) return std::nullopt;
  // A part that is transposed otherwise is copied twice, so most must agree.
  const auto votes = [&](const Part& part) {
    return std::ranges::count(parts, part.permutation, &Part::permutation);
  };
  const Part& common = *std::ranges::max_element(parts, {}, votes);
  if (2 * votes(common) < std::ssize(parts)) throw Refusal{"the parts are transposed in different ways"};
  return Recognition{nodes, [&split, parts, permutation = common.permutation](Builder& builder) {
                       BuildSplit(builder, split, parts, permutation);
                     }};
}

}  // namespace graphweld
