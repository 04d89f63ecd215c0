// Motifs are the pieces that random graphs are made of: what a rule or a pass looks for, in random spellings.
// One that throws is taken back, so a motif need not check what the operators check.
#pragma once

#include <span>

#include "fuzz/graphs/draft.h"

namespace graphweld::fuzz {

struct Motif {
  Term (*build)(Draft& g, const Term& x);
  int min_rank = 0, max_rank = 5;  // Of x.
  int weight = 1;
};

std::span<const Motif> AlgebraMotifs();
std::span<const Motif> LayerMotifs();
std::span<const Motif> LayoutMotifs();
std::span<const Motif> TransformerMotifs();
std::span<const Motif> ExporterMotifs();
std::span<const Motif> FlowMotifs();
std::span<const Motif> OperatorMotifs();
std::span<const Motif> CornerMotifs();

// What several families use.
Term Broadcastable(Draft& g, const Term& x, double low = -2, double high = 2);  // A constant.
Term AlongAxis(Draft& g, const Term& x, int64_t axis, double low = -2, double high = 2);
Term Condition(Draft& g, const Term& x);
Term Affine(Draft& g, const Term& x, int64_t axis);  // Scales, shifts or normalizes by channel.
Term Pointwise(Draft& g, const Term& x);             // Keeps the type and the shape.
Term Times(Draft& g, const Term& x, double factor);
Term Cast(Draft& g, const Term& x, ElementType type);
Term Transpose(Draft& g, const Term& x, const List& permutation);
Term Slice(Draft& g, const Term& x, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
Term Unsqueeze(Draft& g, const Term& x, int64_t axis);
Term DimOf(Draft& g, const Term& x, int64_t axis);  // int64[1], computed as exporters do.
Term Join(Draft& g, const Terms& parts, int64_t axis = 0);
Term ShapeFor(Draft& g, const Term& x, const Sizes& sizes);  // Open sizes come from x.
Term Reshape(Draft& g, const Term& x, const Sizes& sizes);
Terms Split(Draft& g, const Term& x, int64_t axis, const List& lengths);

}  // namespace graphweld::fuzz
