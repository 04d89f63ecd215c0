#include "executor/lower/placement.h"

#include "executor/lower/lowering.h"
#include "ops/schema/op.h"

namespace graphweld {
namespace {

constexpr int kMostNestedConcats = 64;
constexpr size_t kMostParts = 256;  // Finding a part's position takes linear time.

bool Allows(Gaps gaps, const View& view, const AxisOrder& order) {
  return gaps == Gaps::kAnywhere || view.IsDense(order) ||
         (gaps == Gaps::kBetweenRows && view.RowStride(order));
}

// The part of `whole`, a Concat's result, that one of its inputs fills.
View PartOf(const View& whole, const Use& use) {
  const int axis = NormalizeAxis(Op(*use.node).Int("axis"), whole.rank());
  int64_t start = 0;
  for (int i = 0; i < use.index; ++i) start += DimsOf(*use.node->input(i))[axis];
  return whole.Sliced(axis, start, DimsOf(*use.node->input(use.index))[axis]);
}

}  // namespace

View Placement::NewView(ElementType type, Dims dims, const AxisOrder& order) {
  Buffer& buffer = buffers_.emplace_back(Buffer{.bytes = ByteSizeOf(type, dims), .in_arena = true});
  Dims strides = StridesFor(dims, order);
  return {&buffer, type, std::move(dims), std::move(strides)};
}

const Use* Placement::FindConcat(const Value& value) const {
  const Use* best = nullptr;
  for (const Use& use : value.uses) {
    if (!use.node->Is("Concat") || use.node->inputs.size() > kMostParts || !may_fill_(*use.node)) continue;
    if (!best || use.node->output()->type.StaticSize() > best->node->output()->type.StaticSize()) best = &use;
  }
  return best;
}

View Placement::Place(const Value& value, const AxisOrder& order, Gaps gaps) {
  if (const auto own = promised_.find(value.id); own != promised_.end() && Allows(gaps, own->second, order)) {
    return own->second;
  }
  if (const Use* use = depth_ < kMostNestedConcats ? FindConcat(value) : nullptr) {
    const Value& whole = *use->node->output();
    const View dense{nullptr, whole.type.element, DimsOf(whole), StridesFor(DimsOf(whole), order)};
    if (!promised_.contains(whole.id) && Allows(gaps, PartOf(dense, *use), order)) {
      ++depth_;
      promised_[whole.id] = Place(whole, order, gaps);
      --depth_;
    }
    if (const auto promised = promised_.find(whole.id); promised != promised_.end()) {
      if (View part = PartOf(promised->second, *use); Allows(gaps, part, order)) return part;
    }
  }
  return NewView(value.type.element, DimsOf(value), order);
}

}  // namespace graphweld
