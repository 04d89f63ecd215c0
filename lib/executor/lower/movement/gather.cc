#include <algorithm>
#include <cstring>
#include <set>
#include <utility>
#include <vector>

#include "executor/lower/movement/copy.h"
#include "executor/lower/movement/families.h"
#include "executor/lower/movement/indices.h"
#include "ops/schema/op.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// A source [outer][length][run] and a result [outer][count][run], with runs measured in bytes.
struct Gathering {
  int64_t outer = 1, length = 1, count = 1, run = 1;
};

// Copies the runs [begin, end) of the result. A size known when compiling makes each copy one move.
template <int64_t kRun>
void GatherRuns(const Gathering& shape, const std::byte* source, const int64_t* positions, std::byte* result,
                int64_t begin, int64_t end) {
  const int64_t run = kRun > 0 ? kRun : shape.run;
  while (begin < end) {
    const std::byte* table = source + begin / shape.count * shape.length * run;
    const int64_t first = begin % shape.count;
    const int64_t last = std::min(shape.count, first + end - begin);
    for (int64_t i = first; i < last; ++i)
      std::memcpy(result + begin++ * run, table + positions[i] * run, run);
  }
}

// Each output vector from as few input vectors as hold its elements. Both last vectors overlap their
// neighbours.
std::vector<kernels::LaneSource> LaneSourcesOf(const std::vector<int64_t>& positions, int64_t length,
                                               int64_t lanes) {
  std::vector<kernels::LaneSource> sources;
  for (int64_t vector = 0; vector < std::ssize(positions); vector += lanes) {
    const int64_t to = std::min(vector, std::ssize(positions) - lanes);
    std::set<int64_t> missing(positions.begin() + to, positions.begin() + to + lanes);
    while (!missing.empty()) {
      const int64_t from = std::min(*missing.begin(), length - lanes);
      missing.erase(missing.begin(), missing.lower_bound(from + lanes));
      kernels::LaneSource& source = sources.emplace_back();
      source.from = static_cast<int32_t>(from);
      source.to = missing.empty() ? static_cast<int32_t>(to) : -1;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const int64_t taken = positions[to + lane] - from;
        source.lanes[lane] = taken < lanes ? static_cast<int32_t>(taken) : -1;
      }
    }
  }
  return sources;
}

// Constant indices along the innermost axis whose neighbours lie near each other, as in a channel shuffle.
bool LowerPermutation(Lowering& lowering, const Node& node, const Gathering& shape, const AxisOrder& order) {
  constexpr int64_t kLongest = 1 << 14;
  const kernels::TransposeKernels* kernels = &kernels::TransposeKernelsFor(lowering.target());
  if (!node.input(1)->is_constant() || !IsFloat32(node.input(0)) || shape.run != sizeof(float) ||
      std::min(shape.length, shape.count) < kernels->lanes ||
      std::max(shape.length, shape.count) > kLongest) {
    return false;
  }
  std::vector<int64_t> positions = node.input(1)->constant.ToInts();
  for (int64_t& position : positions) position = CheckedPosition(position, shape.length);
  const std::vector<kernels::LaneSource> sources = LaneSourcesOf(positions, shape.length, kernels->lanes);
  if (std::ssize(sources) > shape.count * 2 / 3) return false;
  const View in = lowering.ReadRows(*node.input(0), order), out = lowering.WriteRows(*node.output(), order);
  const int64_t in_stride = in.RowStride(order).value(), out_stride = out.RowStride(order).value();
  lowering.Emit("gather", [=](ThreadPool& pool) {
    pool.ParallelRanges(shape.outer, kCopyGrainBytes / (shape.count * shape.run),
                        [&](int64_t begin, int64_t end, int) {
                          kernels->permute(in.bits<float>() + begin * in_stride, in_stride, end - begin,
                                           sources, out.bits<float>() + begin * out_stride, out_stride);
                        });
  });
  return true;
}

// The rows [begin, end) of a GatherElements. `walk` is the source with the result's dimensions and no stride
// along the gathered axis.
template <typename Element, typename Index>
void GatherElementRows(const View& walk, int64_t axis_stride, int64_t length, const View& indices,
                       const View& result, int64_t begin, int64_t end) {
  const int64_t columns = result.dims.back(), step = walk.strides.back(), index_step = indices.strides.back();
  for (int64_t row = begin; row < end; ++row) {
    const Element* from = walk.bits<Element>();
    const Index* index = indices.data<Index>();
    for (int64_t axis = result.rank() - 2, rest = row; axis >= 0; rest /= result.dims[axis--]) {
      from += rest % result.dims[axis] * walk.strides[axis];
      index += rest % result.dims[axis] * indices.strides[axis];
    }
    Element* const to = result.bits<Element>() + row * columns;
    for (int64_t i = 0; i < columns; ++i)
      to[i] = from[i * step + CheckedPosition(index[i * index_step], length) * axis_stride];
  }
}

}  // namespace

bool LowerGatherElements(Lowering& lowering, const Node& node) {
  if (!node.Is("GatherElements") || !ElementIndicesFit(node)) return false;
  const Dims dims = DimsOf(*node.input(0)), wanted = DimsOf(*node.input(1));
  const int axis = NormalizeAxis(Op(node).Int("axis"), static_cast<int>(dims.size()));
  View walk = lowering.Read(*node.input(0));
  const int64_t axis_stride = std::exchange(walk.strides[axis], 0);
  const View indices = lowering.Read(*node.input(1)), result = lowering.WriteDense(*node.output());
  const auto gather = WithBitsOf(walk.type, [&]<typename Element>(Element) {
    return indices.type == ElementType::kInt32 ? GatherElementRows<Element, int32_t>
                                               : GatherElementRows<Element, int64_t>;
  });
  lowering.Emit("gatherelements", [=](ThreadPool& pool) {
    pool.ParallelRanges(result.size() / wanted.back(), 4096 / wanted.back(),
                        [&](int64_t begin, int64_t end, int) {
                          gather(walk, axis_stride, dims[axis], indices, result, begin, end);
                        });
  });
  return true;
}

bool LowerGatherNd(Lowering& lowering, const Node& node) {
  if (!node.Is("GatherND")) return false;
  const std::optional<IndexTuples> tuples = IndexTuples::Of(node);
  if (!tuples) return false;
  const View source = lowering.ReadDense(*node.input(0)), indices = lowering.ReadDense(*node.input(1));
  const View result = lowering.WriteDense(*node.output());
  const int64_t run = tuples->run * SizeOf(source.type);
  lowering.Emit("gathernd", [=](ThreadPool& pool) {
    const std::byte* from = source.bytes();
    std::byte* to = result.bytes();
    pool.ParallelRanges(tuples->count, kCopyGrainBytes / std::max<int64_t>(run, 128),
                        [&](int64_t begin, int64_t end, int) {
                          for (int64_t i = begin; i < end; ++i)
                            std::memcpy(to + i * run, from + tuples->RunAt(indices, i) * run, run);
                        });
  });
  return true;
}

// Rows that are gathered from a Concat come straight from its parts, as when a cache takes in new rows.
bool LowerGatherOfConcat(Lowering& lowering, const Node& node) {
  const Node* gather = node.Is("Concat") ? lowering.SoleReader(*node.output()) : nullptr;
  if (!gather || !gather->Is("Gather") || gather->input(0) != node.output() ||
      !lowering.IsReady(*gather->input(1)))
    return false;
  const Dims dims = DimsOf(*node.output());
  const int64_t row_bytes = CheckedProduct(std::span(dims).subspan(1)) * SizeOf(node.output()->type.element);
  const auto is_along_rows = [&](const Node& each) {
    return NormalizeAxis(Op(each).Int("axis"), std::ssize(dims)) == 0;
  };
  const auto is_dense = [&](const Value* part) {
    return part->is_constant() ? part->constant.byte_size() <= row_bytes : lowering.Peek(*part).IsDense();
  };
  constexpr int64_t kShortestRow = 64;  // Bytes. For less, finding the part costs more than the copy.
  if (!is_along_rows(node) || !is_along_rows(*gather) || row_bytes < kShortestRow ||
      !std::ranges::all_of(node.inputs, is_dense))
    return false;

  lowering.Absorb(*gather);
  std::vector<View> parts;
  for (const Value* input : node.inputs) parts.push_back(lowering.ReadDense(*input));
  const View indices = lowering.ReadDense(*gather->input(1)), result = lowering.WriteDense(*gather->output());
  lowering.Emit("concat+gather", [=](ThreadPool& pool) {
    pool.ParallelRanges(indices.size(), kCopyGrainBytes / row_bytes, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        int64_t row = PositionAt(indices, i, dims[0]);
        auto part = parts.begin();
        for (; row >= part->dims[0]; ++part) row -= part->dims[0];
        std::memcpy(result.bytes() + i * row_bytes, part->bytes() + row * row_bytes, row_bytes);
      }
    });
  });
  return true;
}

bool LowerGather(Lowering& lowering, const Node& node) {
  if (!node.Is("Gather")) return false;
  const Value& data = *node.input(0);
  const View lying = lowering.Peek(data);
  const int axis = NormalizeAxis(Op(node).Int("axis"), lying.rank());
  // With one axis of indices, the result can keep the source's layout.
  const bool keeps_rank = node.input(1)->type.rank() == 1;
  const AxisOrder order = keeps_rank ? lying.Order() : RowMajor(lying.rank());
  const int64_t width = SizeOf(lying.type);
  Gathering shape{.length = lying.dims[axis],
                  .count = node.input(1)->type.StaticSize().value(),
                  .run = StridesFor(lying.dims, order)[axis] * width};
  shape.outer = lying.size() * width / (shape.length * shape.run);

  if (keeps_rank && order.back() == axis && LowerPermutation(lowering, node, shape, order)) return true;

  // A constant table is read where it lies in the file, aligned or not, so only the rows in use are loaded.
  const Tensor table = data.constant;
  const View source = table ? View() : lowering.Read(data, order);
  const View indices = lowering.ReadDense(*node.input(1));
  const View positions = lowering.Temporary({shape.count}, ElementType::kInt64);
  const View result =
      keeps_rank ? lowering.Write(*node.output(), order) : lowering.WriteDense(*node.output());
  const auto gather = shape.run == 4 ? GatherRuns<4> : shape.run == 8 ? GatherRuns<8> : GatherRuns<0>;
  lowering.Emit("gather", [=](ThreadPool& pool) {
    for (int64_t i = 0; i < shape.count; ++i)
      positions.data<int64_t>()[i] = PositionAt(indices, i, shape.length);
    const std::byte* from = table ? table.bytes().data() : source.buffer->base + source.offset * width;
    std::byte* to = result.buffer->base + result.offset * width;
    pool.ParallelRanges(shape.outer * shape.count, kCopyGrainBytes / std::max<int64_t>(shape.run, 16),
                        [&](int64_t begin, int64_t end, int) {
                          gather(shape, from, positions.data<int64_t>(), to, begin, end);
                        });
  });
  return true;
}

}  // namespace graphweld
