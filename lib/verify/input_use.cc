#include "verify/input_use.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string_view>

#include "ops/schema/definition.h"

namespace graphweld {
namespace {

// A value that holds the input's elements plus `offset`, or else one minus them.
struct Trace {
  const Value* value;
  int64_t offset = 0;
  bool complemented = false;
};

bool IsAny(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

std::optional<double> ScalarOf(const Value* value) {
  while (value && (value->ProducedBy("Cast") || value->ProducedBy("CastLike")))
    value = value->producer->input(0);
  if (!value || !value->is_constant() || value->constant.size() != 1 || !IsPlain(value->constant.type()))
    return {};
  return value->constant.DoubleAt(0);
}

std::optional<int64_t> SizeAlong(const Value& value, int64_t axis) {
  const int rank = value.type.rank();
  return axis >= -rank && axis < rank ? value.type.dim(axis).constant() : std::nullopt;
}

void Lower(std::optional<int64_t>& bound, std::optional<int64_t> limit) {
  if (limit) bound = std::min(bound.value_or(*limit), *limit);
}

// The smallest of the axes that the node's indices address.
std::optional<int64_t> RowsIndexedBy(const Node& node) {
  const Value& table = *node.input(0);
  if (node.op.ends_with("Loss")) return SizeAlong(table, 1);
  if (!node.op.ends_with("ND")) return SizeAlong(table, Op(node).Int("axis"));
  const int64_t first = node.Is("GatherND") ? Op(node).FindInt("batch_dims").value_or(0) : 0;
  std::optional<int64_t> rows;
  const int64_t axes = std::min<int64_t>(SizeAlong(*node.input(1), -1).value_or(1), kMaxRank);
  for (int64_t axis = 0; axis < axes; ++axis) Lower(rows, SizeAlong(table, first + axis));
  return rows;
}

std::optional<int64_t> RangeLength(const Value* value) {
  while (value->producer &&
         (HasTrait(*value->producer, kView) || IsAny(*value->producer, {"Cast", "Expand"}))) {
    value = value->producer->input(0);
  }
  return value->ProducedBy("Range") ? value->type.StaticSize() : std::nullopt;
}

class UseFinder {
 public:
  explicit UseFinder(const Value& input) : is_float_(IsFloat(input.type.element)), pending_{{&input}} {}

  InputUse Run() {
    while (!pending_.empty()) {
      const Trace trace = pending_.back();
      pending_.pop_back();
      if (!trace.value || !seen_.insert(trace.value->id).second) continue;
      for (const Use& use : trace.value->uses) {
        if (!use.node->is_standard()) continue;
        Note(*use.node, use.index, trace);
        Follow(*use.node, use.index, trace);
      }
    }
    std::ranges::sort(use_.compared_with);
    use_.compared_with.erase(std::ranges::unique(use_.compared_with).begin(), use_.compared_with.end());
    return use_;
  }

 private:
  static const Value* Other(const Node& node, int index) {
    return index < 2 ? node.input(1 - index) : nullptr;
  }

  void Note(const Node& node, int index, const Trace& trace) {
    const std::optional<double> other = ScalarOf(Other(node, index));
    if (index == 1 &&
        (node.op.starts_with("Gather") || node.op.starts_with("Scatter") || node.op.ends_with("Loss"))) {
      const std::optional<int64_t> rows = RowsIndexedBy(node);
      Lower(use_.table_rows, rows ? *rows - trace.offset : 1);
    } else if (index == 4 && IsAny(node, {"LSTM", "GRU", "RNN"})) {
      Lower(use_.longest, SizeAlong(*node.input(0), Op(node).FindInt("layout").value_or(0)).value_or(1));
    } else if (index == 1 && node.Is("ReverseSequence")) {
      Lower(use_.longest, SizeAlong(*node.input(0), Op(node).Int("time_axis")).value_or(1));
    } else if (IsAny(node, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})) {
      if (other && std::isfinite(*other)) use_.compared_with.push_back(*other - trace.offset);
      Lower(use_.longest, RangeLength(Other(node, index)));
    } else if (node.Is("Cast") && Op(node).Int("to") == static_cast<int64_t>(ElementType::kBool)) {
      use_.is_mask |= !is_float_ || trace.complemented;
    } else if (node.Is("Mul") && trace.complemented) {
      use_.is_mask |= !is_float_ || std::abs(other.value_or(0)) >= 1e3;
    } else if (IsAny(node, {"ConstantOfShape", "Range"}) || (node.Is("Loop") && index == 0) ||
               (index == 1 && IsAny(node, {"Reshape", "Expand", "Tile", "TopK", "Div", "Mod", "Pad"}))) {
      use_.is_count |= !is_float_;
    }
  }

  void Follow(const Node& node, int index, Trace trace) {
    const std::optional<double> other = ScalarOf(Other(node, index));
    const bool carries = index == 0 || node.Is("Concat") || node.Is("Where");
    const bool moves = HasTrait(node, kMovement) || HasTrait(node, kView) ||
                       IsAny(node, {"Cast", "CastLike", "Where", "ReduceMax", "ReduceMin"});
    if (node.Is("Sub") && index == 1 && other == 1) {
      trace.complemented = true;
    } else if (node.Is("Add") && !is_float_ && other && std::abs(*other) < kMaxDimension) {
      trace.offset += static_cast<int64_t>(*other);
    } else if (!carries || !moves || IsAny(node, {"Shape", "Size"})) {
      return;
    }
    for (const Value* output : node.outputs) pending_.push_back({output, trace.offset, trace.complemented});
  }

  bool is_float_;
  std::vector<Trace> pending_;
  std::set<int> seen_;
  InputUse use_;
};

}  // namespace

InputUse FindUse(const Value& input) { return UseFinder(input).Run(); }

}  // namespace graphweld
