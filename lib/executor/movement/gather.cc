#include <algorithm>
#include <cstring>

#include "executor/movement/copy.h"
#include "executor/movement/families.h"
#include "ops/op.h"
#include "support/error.h"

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

// Checks the indices and counts them all from the start.
void ResolveIndices(const View& indices, const Gathering& shape, int64_t* positions) {
  for (int64_t i = 0; i < shape.count; ++i) {
    const int64_t index =
        indices.type == ElementType::kInt32 ? indices.data<int32_t>()[i] : indices.data<int64_t>()[i];
    Require(index >= -shape.length && index < shape.length, "the index ", index,
            " is outside an axis of length ", shape.length);
    positions[i] = index < 0 ? index + shape.length : index;
  }
}

}  // namespace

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

  // A constant table is read where it lies in the file, aligned or not, so only the rows in use are loaded.
  const Tensor table = data.constant;
  const View source = table ? View() : lowering.Read(data, order);
  const View indices = lowering.ReadDense(*node.input(1));
  const View positions = lowering.Temporary({shape.count}, ElementType::kInt64);
  const View result =
      keeps_rank ? lowering.Write(*node.output(), order) : lowering.WriteDense(*node.output());
  const auto gather = shape.run == 4 ? GatherRuns<4> : shape.run == 8 ? GatherRuns<8> : GatherRuns<0>;
  lowering.Emit("gather", [=](ThreadPool& pool) {
    ResolveIndices(indices, shape, positions.data<int64_t>());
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
