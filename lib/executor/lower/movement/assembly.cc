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
    if (part.size() > 0 && !part.HasPlaceOf(place)) copies.emplace_back(part, place, target);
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

// Adds the copies that fill `count` positions before or after `inside` along an axis, and widens `inside` by
// them. The operand, which is `length` long, is at that end of it. A border that is longer than the operand
// repeats itself, so each copy takes as many whole periods as have been written.
void AddBorder(View& inside, int axis, int64_t length, int64_t count, bool after, const View& fill,
               const std::string& mode, kernels::Target target, std::vector<StridedCopier>& copies) {
  const bool wraps = mode == "wrap", reflects = mode == "reflect" && length > 1;
  while (count > 0) {
    const int64_t filled = inside.dims[axis];
    const int64_t reach = wraps      ? filled / length * length
                          : reflects ? (filled - 1) / (length - 1) * (length - 1)
                                     : count;
    const int64_t piece = std::min(count, reach);
    const View border = inside.Sliced(axis, after ? filled : -piece, piece);
    const View source = fill       ? fill.BroadcastTo(border.dims)
                        : wraps    ? inside.Sliced(axis, after ? filled - reach : reach - piece, piece)
                        : reflects ? inside.Sliced(axis, after ? filled - 2 : piece, piece, -1)
                                   : inside.Sliced(axis, after ? filled - 1 : 0, piece, 0);
    copies.emplace_back(source, border, target);
    inside = inside.Sliced(axis, after ? 0 : -piece, filled + piece);
    count -= piece;
  }
}

// Whether negative pads leave some of the operand along each axis.
bool KeepsSomething(const Dims& pads, const Dims& dims) {
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] + std::min<int64_t>(pads[axis], 0) + std::min<int64_t>(pads[axis + dims.size()], 0) <= 0)
      return false;
  }
  return true;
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
  if (!pads || !KeepsSomething(*pads, DimsOf(*node.input(0)))) return false;
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") return false;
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
    const int64_t length = inside.dims[axis];
    for (const bool after : {false, true}) {
      AddBorder(inside, axis, length, added(after ? axis + rank : axis), after, fill, mode, lowering.target(),
                copies);
    }
  }
  EmitCopies(lowering, "pad", std::move(copies));
  return true;
}

}  // namespace graphweld
