// Runs of Transposes and views become the fewest nodes that move the elements in the same way.
#include <algorithm>

#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"

namespace graphweld {
namespace {

// Also where no shape is known, and where the first has other readers, which may all go the same way.
bool ComposePair(const PassContext& context, Node& second) {
  const Node* first = second.input(0)->ProducedBy("Transpose");
  if (!first || !second.Is("Transpose")) return false;
  const int rank = std::max(first->output()->type.rank(), second.output()->type.rank());
  if (rank < 0) return false;
  const Permutation both = Permuted(PermutationOf(Op(*first), rank), PermutationOf(Op(second), rank));
  return ReplaceResult(context, second,
                       [&](Builder& builder) { return Permute(builder, first->input(0), both); });
}

// DepthToSpace and SpaceToDepth, which exporters spell as a Transpose of rank 6.
bool RecogniseBlocks(const PassContext& context, Node& last, const Run& run) {
  const Type &source = run.source->type, &result = last.output()->type;
  // Runtimes have these operators for few element types.
  if (run.cost.nodes < 2 || source.rank() != 4 || result.rank() != 4 ||
      source.element != ElementType::kFloat32)
    return false;
  const bool spreads = ExactDiv(result.dim(2), source.dim(2)).has_value();
  const Shape &deep = spreads ? *source.shape : *result.shape,
              &wide = spreads ? *result.shape : *source.shape;
  const int64_t block = ExactDiv(wide[2], deep[2]).value_or(0).constant().value_or(0);
  if (block < 2 || deep != Shape{wide[0], wide[1] * block * block, deep[2], deep[3]} ||
      wide[3] != deep[3] * block)
    return false;
  const auto replace = [&](const Shape& shape, const Permutation& permutation,
                           std::vector<Attribute> attributes) {
    Rearrangement candidate(*source.shape);
    if (!candidate.Transpose(shape, permutation) || candidate != run.rearrangement) return false;
    attributes.push_back({"blocksize", block});
    return ReplaceResult(context, last, [&](Builder& builder) {
      return builder.Make(spreads ? "DepthToSpace" : "SpaceToDepth", {run.source}, attributes);
    });
  };
  const Expr &batch = wide[0], &channels = wide[1], &height = deep[2], &width = deep[3];
  if (!spreads) return replace({batch, channels, height, block, width, block}, {0, 3, 5, 1, 2, 4}, {});
  if (replace({batch, block, block, channels, height, width}, {0, 3, 4, 1, 5, 2}, {})) return true;
  return replace({batch, channels, block, block, height, width}, {0, 1, 4, 2, 5, 3},
                 {{"mode", std::string("CRD")}});
}

void ShortenRun(const PassContext& context, Node& last) {
  // Copied, since a rewrite may refine the type.
  const Shape shape = *last.output()->type.shape;
  for (const Run& run : RunsTo(*last.output())) {
    if (run.cost.copies == 0 || run.source == last.input(0)) continue;
    if (RecogniseBlocks(context, last, run)) return;
    const std::optional<MovementCost> cost = run.rearrangement.Cost(shape);
    const auto build = [&](Builder& builder) { return run.rearrangement.Build(builder, run.source, shape); };
    if (cost && cost->Beats(run.cost) && ReplaceResult(context, last, build)) return;
  }
}

// A reduction that drops its axes needs no Transpose before it, if those and the others each keep their
// order.
void ReduceInPlace(const PassContext& context, Node& reduction, const Node& transpose) {
  const std::optional<Dims> axes = transpose.input(0)->type.shape ? AxesOf(reduction) : std::nullopt;
  if (!axes || Op(reduction).Int("keepdims") != 0) return;
  const Permutation permutation = PermutationOf(Op(transpose), transpose.input(0)->type.rank());
  Permutation kept, dropped;
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis)
    (std::ranges::count(*axes, axis) ? dropped : kept).push_back(permutation[axis]);
  if (!std::ranges::is_sorted(kept) || !std::ranges::is_sorted(dropped)) return;
  ReplaceResult(context, reduction, [&](Builder& builder) {
    return RemakeWithAxes(builder, reduction, {transpose.input(0)},
                          [&](int64_t axis) { return permutation[axis]; })
        ->output();
  });
}

}  // namespace

void TransposeChainsPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op.starts_with("Reduce") && node.input(0)->ProducedBy("Transpose"))
      return ReduceInPlace(context, node, *node.input(0)->producer);
    if (!node.Is("Transpose") && !IsView(&node)) return;
    const Node* previous = node.input(0)->producer;
    if (!previous || !(IsView(previous) || previous->Is("Transpose"))) return;
    if (!ComposePair(context, node) && node.output()->type.shape) ShortenRun(context, node);
  });
}

}  // namespace graphweld
