// TopK, ArgMax and ArgMin. Elements are ranked by integer keys, with the zeros equal and NaN above
// everything.
#include <algorithm>
#include <bit>
#include <limits>

#include "executor/lower/layout.h"
#include "executor/lower/selection/families.h"
#include "ops/schema/op.h"

namespace graphweld {
namespace {

int64_t RankKey(int64_t integer) { return integer; }
int64_t RankKey(int32_t integer) { return integer; }
int64_t RankKey(uint8_t integer) { return integer; }
int64_t RankKey(float number) {
  constexpr int32_t kInfinity = 0x7f800000;
  const auto bits = std::bit_cast<int32_t>(number);
  const int32_t magnitude = bits & std::numeric_limits<int32_t>::max(), sign = bits >> 31;
  return magnitude > kInfinity ? kInfinity + 1 : (magnitude ^ sign) - sign;
}

// Returns visit(zero of the elements' C++ type), or false if they are not ranked here.
template <typename Visit>
bool WithRankedType(ElementType type, const Visit& visit) {
  if (type == ElementType::kFloat32) return visit(float{});
  if (type == ElementType::kInt64) return visit(int64_t{});
  if (type == ElementType::kInt32) return visit(int32_t{});
  return type == ElementType::kUint8 && visit(uint8_t{});
}

struct RankedElement {
  // The higher key comes first, and among equal keys the earlier position.
  bool operator<(const RankedElement& other) const {
    return key != other.key ? key > other.key : position < other.position;
  }

  int64_t key, position;
};

// One line of a tensor. `flip` is -1, which reverses the order of the keys, to find the smallest elements.
template <typename Element>
struct RankedLine {
  int64_t KeyAt(int64_t position) const { return RankKey(first[position * stride]) ^ flip; }

  const Element* first;
  int64_t length, stride, flip;
};

// Leaves the k first elements in `best`, in order. Whenever its `room` is full it is cut back to k, and from
// then on only what beats the last of those gets in. So most elements cost one comparison.
template <typename Element>
void SelectBest(const RankedLine<Element> line, int64_t k, RankedElement* best, int64_t room) {
  int64_t count = 0;
  for (; count < room; ++count) best[count] = {line.KeyAt(count), count};
  for (int64_t position = room; position < line.length;) {
    std::nth_element(best, best + k - 1, best + count);
    const int64_t least = best[k - 1].key;
    for (count = k; position < line.length && count < room; ++position) {
      if (const int64_t key = line.KeyAt(position); key > least) best[count++] = {key, position};
    }
  }
  std::nth_element(best, best + k - 1, best + count);
  std::sort(best, best + k - 1);
}

template <typename Element>
int64_t PositionOfBest(const RankedLine<Element> line, bool last_of_equals) {
  int64_t best = 0, best_key = line.KeyAt(0);
  for (int64_t position = 1; position < line.length; ++position) {
    const int64_t key = line.KeyAt(position);
    if (key < best_key) [[likely]]
      continue;
    if (key > best_key || last_of_equals) best = position, best_key = key;
  }
  return best;
}

std::vector<bool> OnlyAxisOf(const Node& node) {
  std::vector<bool> chosen(node.input(0)->type.rank());
  chosen[NormalizeAxis(Op(node).Int("axis"), node.input(0)->type.rank())] = true;
  return chosen;
}

}  // namespace

bool LowerTopK(Lowering& lowering, const Node& node) {
  if (!node.Is("TopK") || !node.output(0) || !node.output(1)) return false;
  return WithRankedType(node.input(0)->type.element, [&]<typename Element>(Element) {
    const AxisRun run = RunOfAxes(lowering, *node.input(0), OnlyAxisOf(node));
    const View in = lowering.Read(*node.input(0), run.order);
    const View values = lowering.Write(*node.output(0), run.order);
    const View positions = lowering.Write(*node.output(1), run.order);
    const int64_t k = values.size() / (run.outer * run.inner), room = std::min(run.length, 2 * k + 16);
    const int64_t flip = Op(node).FindInt("largest").value_or(1) != 0 ? 0 : -1;
    const Scratch scratch = lowering.ScratchPerWorker(room * sizeof(RankedElement));
    lowering.Emit("topk", [=](ThreadPool& pool) {
      ParallelOverLines(pool, run, [&](int64_t outer, int64_t inner, int worker) {
        const Element* first = in.data<Element>() + outer * run.length * run.inner + inner;
        RankedElement* best = scratch.For<RankedElement>(worker);
        SelectBest<Element>({first, run.length, run.inner, flip}, k, best, room);
        for (int64_t i = 0, to = outer * k * run.inner + inner; i < k; ++i, to += run.inner) {
          values.data<Element>()[to] = first[best[i].position * run.inner];
          positions.data<int64_t>()[to] = best[i].position;
        }
      });
    });
    return true;
  });
}

bool LowerArgExtreme(Lowering& lowering, const Node& node) {
  const bool largest = node.Is("ArgMax");
  if (!largest && !node.Is("ArgMin")) return false;
  return WithRankedType(node.input(0)->type.element, [&]<typename Element>(Element) {
    const Value &x = *node.input(0), &y = *node.output();
    const std::vector<bool> chosen = OnlyAxisOf(node);
    const AxisRun run = RunOfAxes(lowering, x, chosen);
    const View in = lowering.Read(x, run.order);
    const View out =
        lowering.Write(y, y.type.rank() == x.type.rank() ? run.order : WithoutAxes(run.order, chosen));
    const bool last = Op(node).FindInt("select_last_index").value_or(0) != 0;
    lowering.Emit(largest ? "argmax" : "argmin", [=](ThreadPool& pool) {
      ParallelOverLines(pool, run, [&](int64_t outer, int64_t inner, int) {
        const Element* first = in.data<Element>() + outer * run.length * run.inner + inner;
        out.data<int64_t>()[outer * run.inner + inner] =
            PositionOfBest<Element>({first, run.length, run.inner, largest ? 0 : -1}, last);
      });
    });
    return true;
  });
}

}  // namespace graphweld
