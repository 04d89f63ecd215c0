// Grouped-query attention repeats each head of its keys and values with an Unsqueeze, an Expand and a
// Reshape. One Gather copies as much.
#include "passes/layout/gather_indices.h"
#include "passes/rules/recognizers.h"
#include "passes/transformers/tracing.h"

namespace graphweld {

std::optional<Recognition> RecognizeRepeatedHeads(const Model&, Node& root) {
  constexpr int64_t kMostHeads = 256;
  const Type& type = root.output()->type;
  if (type.rank() != 4 || root.input(0)->uses.size() != 1) return std::nullopt;
  for (const int axis : {1, 2}) {
    const std::optional<Repetition> repetition = RepetitionOf(*root.output(), axis);
    if (!repetition || !ProvenLessEqual(type.dim(axis), kMostHeads) || !type.dim(axis).is_constant())
      continue;
    if (!MovesLongRows(Product(std::span(*type.shape).subspan(axis + 1)), type.element)) continue;
    return Recognition{
        repetition->nodes, [&root, axis, repetition](Builder& builder) {
          std::vector<int64_t> heads(*root.output()->type.dim(axis).constant());
          for (int64_t i = 0; i < std::ssize(heads); ++i) heads[i] = i / repetition->times;
          Value* operand = ViewOnce(builder, repetition->operand, repetition->shape);
          builder.Replace(*root.output(),
                          builder.Make("Gather", {operand, builder.Ints(heads)}, {{"axis", int64_t{axis}}}));
        }};
  }
  return std::nullopt;
}

}  // namespace graphweld
