#include "passes/layout/gather_indices.h"

#include <algorithm>

#include "ops/schema/parameters.h"

namespace graphweld {

std::optional<Dims> IndexDimsFor(const Shape& data, int axis, const Shape& result) {
  const int64_t trailing = std::ssize(data) - axis - 1;
  if (std::ssize(result) < axis + trailing ||
      !std::equal(data.begin(), data.begin() + axis, result.begin()) ||
      !std::equal(data.end() - trailing, data.end(), result.end() - trailing))
    return std::nullopt;
  return ToConstants(std::span(result).subspan(axis, result.size() - axis - trailing));
}

std::optional<Dims> IndexDimsFor(const Node& gather, const Shape& result, int64_t budget) {
  if (!gather.Is("Gather") || !gather.input(0)->type.shape || !gather.input(1)->is_constant())
    return std::nullopt;
  const Value &data = *gather.input(0), &indices = *gather.input(1);
  if (!indices.SoleUser() && indices.constant.byte_size() > budget) return std::nullopt;
  return IndexDimsFor(*data.type.shape, NormalizeAxis(Op(gather).Int("axis"), data.type.rank()), result);
}

Value* GatherWithIndexDims(Builder& builder, const Node& gather, const Dims& dims) {
  Value* indices = builder.Constant(gather.input(1)->constant.Reshaped(dims), gather.input(1)->name);
  return builder.Remake(gather, {gather.input(0), indices})->output();
}

std::vector<int64_t> PositionsOf(const Node& gather, int64_t length) {
  std::vector<int64_t> positions = gather.input(1)->constant.ToInts();
  for (int64_t& position : positions) position = NormalizeIndex(position, length);
  return positions;
}

bool MovesLongRows(const Expr& row, ElementType element) {
  constexpr int64_t kShortestRowBytes = 64;  // A Gather pays for each index about what it pays for these.
  return !ProvenLess(row * SizeOf(element), kShortestRowBytes);
}

int64_t IndexBudget(const PassContext& context) {
  return std::max(context.options.fold_allowance_bytes, context.loaded_weight_bytes / 200);
}

Value* IndexConstant(Builder& builder, const Dims& dims, std::span<const int64_t> indices) {
  const bool narrow = std::ssize(indices) > kMaxTrackedElements;
  return builder.Constant(Tensor::FromInts(narrow ? ElementType::kInt32 : ElementType::kInt64, dims, indices),
                          "indices");
}

}  // namespace graphweld
