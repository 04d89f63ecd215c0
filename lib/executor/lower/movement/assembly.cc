// Concat and Pad: results that are put together from several copies.
#include <algorithm>
#include <utility>

#include "executor/lower/movement/copy.h"
#include "executor/lower/movement/families.h"
#include "ops/schema/parameters.h"

namespace graphweld {
namespace {

// The copies that bring `parts` to their places in `whole`.
std::vector<StridedCopier> CopiesInto(const View& whole, const std::vector<View>& parts, int axis,
                                      kernels::Target target) {
  std::vector<StridedCopier> copies;
  copies.reserve(parts.size());
  int64_t start = 0;
  for (const View& part : parts) {
    const View place = whole.Sliced(axis, start, part.dims[axis]);
    if (!part.HasPlaceOf(place)) copies.emplace_back(part, place, target);
    start += part.dims[axis];
  }
  return copies;
}

void EmitCopies(Lowering& lowering, std::string kernel, std::vector<StridedCopier> copies) {
  if (copies.empty()) return;
  lowering.Emit(std::move(kernel), [copies = std::move(copies)](ThreadPool& pool) {
    for (const StridedCopier& copy : copies) copy.Run(pool);
  });
}

// What fills the `count` positions before (or after) `inside` along an axis; it lies within `inside`.
View BorderSource(const View& inside, int axis, int64_t count, bool after, const std::string& mode) {
  const int64_t length = inside.dims[axis];
  if (mode == "edge") return inside.Sliced(axis, after ? length - 1 : 0, count, 0);
  if (mode == "wrap") return inside.Sliced(axis, after ? 0 : length - count, count);
  return inside.Sliced(axis, after ? length - 2 : count, count, -1);
}

// Whether every border can be copied from the inside in one piece.
bool PadsAreShort(const Dims& pads, const Dims& dims, const std::string& mode) {
  for (size_t i = 0; i < pads.size(); ++i) {
    const size_t axis = i % dims.size();
    const int64_t kept =
        dims[axis] + std::min<int64_t>(pads[axis], 0) + std::min<int64_t>(pads[axis + dims.size()], 0);
    if (kept <= 0 || (mode != "constant" && pads[i] < 0)) return false;
    if ((mode == "reflect" && pads[i] >= kept) || (mode == "wrap" && pads[i] > kept)) return false;
  }
  return mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap";
}

// A scalar view of what a constant Pad writes.
View FillOf(Lowering& lowering, const Node& pad) {
  const Value* given = pad.input(2);
  if (given) return lowering.Read(*given).Reshaped({}).value();
  return lowering.ReadConstant(
      Tensor::Scalar(pad.input(0)->type.element, Op(pad).FindFloat("value").value_or(0)));
}

}  // namespace

bool LowerConcat(Lowering& lowering, const Node& node) {
  if (!node.Is("Concat")) return false;
  std::vector<View> parts;
  parts.reserve(node.inputs.size());
  for (const Value* input : node.inputs) parts.push_back(lowering.Read(*input));
  const int axis = NormalizeAxis(Op(node).Int("axis"), parts.front().rank());
  View whole = parts.front();
  whole.dims = DimsOf(*node.output());
  int64_t start = 0;
  const auto is_in_place = [&](const View& part) {
    return part.HasPlaceOf(
        whole.Sliced(axis, std::exchange(start, start + part.dims[axis]), part.dims[axis]));
  };
  if (std::ranges::all_of(parts, is_in_place)) {
    lowering.Alias(*node.output(), whole);
    return true;
  }
  whole = lowering.WriteStrided(*node.output(), std::ranges::max(parts, {}, &View::size).Order());
  EmitCopies(lowering, "concat", CopiesInto(whole, parts, axis, lowering.target()));
  return true;
}

bool LowerPad(Lowering& lowering, const Node& node) {
  if (!node.Is("Pad")) return false;
  const Op op(node);
  const int rank = node.input(0)->type.rank();
  const std::string mode = op.String("mode");
  const std::optional<std::vector<Expr>> amounts = PadsOf(op, rank);
  const std::optional<Dims> pads = amounts ? ToConstants(*amounts) : std::nullopt;
  if (!pads || !PadsAreShort(*pads, DimsOf(*node.input(0)), mode)) return false;
  if (node.input(2) && node.input(2)->type.StaticSize() != 1) return false;

  View source = lowering.Read(*node.input(0));
  const View fill = mode == "constant" ? FillOf(lowering, node) : View();
  const View whole = lowering.WriteStrided(*node.output(), source.Order());
  View inside = whole;
  const auto added = [&](int index) { return std::max<int64_t>((*pads)[index], 0); };
  for (int axis = 0; axis < rank; ++axis) {
    inside = inside.Sliced(axis, added(axis), whole.dims[axis] - added(axis) - added(axis + rank));
    source = source.Sliced(axis, added(axis) - (*pads)[axis], inside.dims[axis]);
  }
  std::vector<StridedCopier> copies = {{source, inside, lowering.target()}};
  // Axis by axis the inside grows to the whole, so corners are filled from borders.
  for (int axis = 0; axis < rank; ++axis) {
    for (const bool after : {false, true}) {
      const int64_t count = added(after ? axis + rank : axis);
      if (count == 0) continue;
      const View border = inside.Sliced(axis, after ? inside.dims[axis] : -count, count);
      copies.emplace_back(
          fill ? fill.BroadcastTo(border.dims) : BorderSource(inside, axis, count, after, mode), border,
          lowering.target());
    }
    inside = inside.Sliced(axis, -added(axis), whole.dims[axis]);
  }
  EmitCopies(lowering, "pad", std::move(copies));
  return true;
}

}  // namespace graphweld
