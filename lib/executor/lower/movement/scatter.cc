// A scatter copies its data, finds where each run of the updates goes, and writes the runs in order. One
// thread writes them, since several may go to one place.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>

#include "executor/lower/movement/families.h"
#include "executor/lower/movement/indices.h"
#include "executor/memory/loop_nest.h"
#include "ops/reference/broadcast.h"
#include "ops/schema/op.h"

namespace graphweld {
namespace {

// The runs of the updates.
struct Destinations {
  int64_t count = 0, run = 1;
  std::function<void(int64_t* offsets)> find;  // In elements of the dense result.
};

using WriteRuns = void (*)(const View& updates, const int64_t* offsets, int64_t count, int64_t run,
                           const View& result);

template <typename Element, typename Combine>
void WriteRunsWith(const View& updates, const int64_t* offsets, int64_t count, int64_t run,
                   const View& result) {
  const Element* from = updates.bits<Element>();
  Element* const to = result.bits<Element>();
  for (int64_t i = 0; i < count; ++i, from += run) {
    if (std::is_void_v<Combine> && run > 1) {
      std::copy_n(from, run, to + offsets[i]);
    } else if constexpr (std::is_void_v<Combine>) {
      to[offsets[i]] = *from;
    } else {
      std::transform(to + offsets[i], to + offsets[i] + run, from, to + offsets[i], Combine());
    }
  }
}

// `a` if it is NaN or comes first, so that a NaN on either side stays.
template <typename Precedes>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(a)) return a;
    }
    return Precedes()(a, b) ? a : b;
  }
};

// Integers are added and multiplied as `Wrapping`.
template <typename Element, typename Wrapping>
WriteRuns ReducingWriter(const std::string& reduction) {
  if (reduction == "add") return WriteRunsWith<Wrapping, std::plus<>>;
  if (reduction == "mul") return WriteRunsWith<Wrapping, std::multiplies<>>;
  if (reduction == "min") return WriteRunsWith<Element, Extreme<std::less<>>>;
  return reduction == "max" ? WriteRunsWith<Element, Extreme<std::greater<>>> : nullptr;
}

WriteRuns WriterFor(ElementType type, const std::string& reduction) {
  if (reduction.empty() || reduction == "none")
    return WithBitsOf(type, []<typename Bits>(Bits) -> WriteRuns { return WriteRunsWith<Bits, void>; });
  if (type == ElementType::kFloat32) return ReducingWriter<float, float>(reduction);
  if (type == ElementType::kInt32) return ReducingWriter<int32_t, uint32_t>(reduction);
  return type == ElementType::kInt64 ? ReducingWriter<int64_t, uint64_t>(reduction) : nullptr;
}

// The three functions below give no `find` where the shapes do not fit. The reference then reports it.

Destinations DestinationsOfElements(Lowering& lowering, const Node& node) {
  if (!ElementIndicesFit(node) || DimsOf(*node.input(1)) != DimsOf(*node.input(2))) return {};
  const Dims dims = DimsOf(*node.input(0));
  const int axis = NormalizeAxis(Op(node).Int("axis"), static_cast<int>(dims.size()));
  const View indices = lowering.ReadDense(*node.input(1));
  View walk = {.dims = indices.dims, .strides = StridesOf(dims)};
  const int64_t axis_stride = std::exchange(walk.strides[axis], 0), length = dims[axis];
  std::vector<Loop> rows = MergeLoops({&walk, 1}, RowMajor(walk.rank()));
  const Loop columns = rows.back();
  rows.pop_back();
  return {indices.size(), 1, [=](int64_t* offsets) {
            for (int64_t row = 0, count = IterationsOf(rows), i = 0; row < count; ++row) {
              const int64_t start = OffsetAt(rows, 0, row), step = columns.strides[0];
              for (int64_t column = 0; column < columns.length; ++column, ++i)
                offsets[i] = start + column * step + PositionAt(indices, i, length) * axis_stride;
            }
          }};
}

Destinations DestinationsOfTuples(Lowering& lowering, const Node& node) {
  const std::optional<IndexTuples> tuples = IndexTuples::Of(node);
  if (!tuples || tuples->runs_dims != DimsOf(*node.input(2))) return {};
  const View indices = lowering.ReadDense(*node.input(1));
  return {tuples->count, tuples->run, [=](int64_t* offsets) {
            for (int64_t i = 0; i < tuples->count; ++i) offsets[i] = tuples->RunAt(indices, i) * tuples->run;
          }};
}

// TensorScatter writes each sample's update from that sample's position on.
Destinations DestinationsInCache(Lowering& lowering, const Node& node) {
  const Dims cache = DimsOf(*node.input(0)), update = DimsOf(*node.input(1));
  const int axis = NormalizeAxis(Op(node).Int("axis"), static_cast<int>(cache.size()));
  Dims fitting = cache;
  if (update.size() == cache.size()) fitting[axis] = std::min(cache[axis], update[axis]);
  if (axis == 0 || update != fitting || (node.input(2) && node.input(2)->type.StaticSize() != cache[0]))
    return {};
  const View starts = node.input(2) ? lowering.ReadDense(*node.input(2)) : View();
  const AxisLayout from(update, axis), to(cache, axis);
  const bool circular = Op(node).String("mode") == "circular";
  return {from.outer * from.length, from.inner, [=, per_sample = from.outer / cache[0]](int64_t* offsets) {
            for (int64_t outer = 0; outer < from.outer; ++outer) {
              const int64_t start = starts ? starts.data<int64_t>()[outer / per_sample] : 0;
              Require(start >= 0 && (circular || start <= to.length - from.length), "write index ", start,
                      " is out of range");
              for (int64_t k = 0; k < from.length; ++k)
                *offsets++ = to.Offset(outer, (start % to.length + k) % to.length, 0);
            }
          }};
}

}  // namespace

bool LowerScatter(Lowering& lowering, const Node& node) {
  const auto destinations_of = node.Is("ScatterElements") || node.Is("Scatter") ? DestinationsOfElements
                               : node.Is("ScatterND")                           ? DestinationsOfTuples
                               : node.Is("TensorScatter")                       ? DestinationsInCache
                                                                                : nullptr;
  const WriteRuns write =
      destinations_of ? WriterFor(node.input(0)->type.element, Op(node).String("reduction")) : nullptr;
  if (!write) return false;
  const Destinations destinations = destinations_of(lowering, node);
  if (!destinations.find) return false;
  const View data = lowering.Read(*node.input(0));
  const View updates = lowering.ReadDense(*node.input(node.Is("TensorScatter") ? 1 : 2));
  const View offsets = lowering.Temporary({destinations.count}, ElementType::kInt64);
  const View result = lowering.WriteDense(*node.output());
  lowering.EmitCopy(data, result);
  lowering.Emit("scatter", [=](ThreadPool&) {
    destinations.find(offsets.data<int64_t>());
    write(updates, offsets.data<int64_t>(), destinations.count, destinations.run, result);
  });
  return true;
}

}  // namespace graphweld
