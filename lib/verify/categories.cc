#include "verify/categories.h"

#include <map>
#include <numeric>
#include <random>

#include "ops/ml/encoders.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

// A value that holds some of the input's columns, which are the positions along its last axis.
struct ColumnTrace {
  const Value* value;
  Dims columns;
};

// The columns that the node's result holds of those in its first input. None if it changes their values.
Dims ColumnsAfter(const Node& node, const Dims& columns) {
  const Op op(node);
  if (HasTrait(node, kView) || node.Is("Cast")) return columns;
  const bool selects = IsUnderstood(node) && (node.op == "ArrayFeatureExtractor" || node.Is("Gather"));
  if (!selects || !op.Known(1)) return {};
  const int64_t axis = op.FindInt("axis").value_or(-1), count = std::ssize(columns);
  if (axis != -1 && axis != node.input(0)->type.rank() - 1) return columns;
  Dims selected;
  for (const int64_t index : op.Known(1).ToInts()) {
    if (index >= -count && index < count) selected.push_back(columns[index < 0 ? index + count : index]);
  }
  return selected;
}

std::map<int64_t, Tensor> CategoriesByColumn(const Value& input, int64_t width) {
  std::map<int64_t, Tensor> found;
  std::vector<ColumnTrace> pending = {{&input, Dims(width)}};
  std::iota(pending[0].columns.begin(), pending[0].columns.end(), 0);
  while (!pending.empty()) {
    const ColumnTrace trace = std::move(pending.back());
    pending.pop_back();
    for (const Use& use : trace.value->uses) {
      if (use.index != 0 || !use.node->output()) continue;
      if (const Tensor categories = CategoriesOf(*use.node)) {
        for (const int64_t column : trace.columns) found.try_emplace(column, categories);
      } else if (Dims columns = ColumnsAfter(*use.node, trace.columns); !columns.empty()) {
        pending.push_back({use.node->output(), std::move(columns)});
      }
    }
  }
  return found;
}

}  // namespace

Tensor WithCategories(Tensor generated, const Value& input, uint64_t seed) {
  const int64_t width = generated.rank() > 0 ? generated.dims().back() : 1;
  const bool holds_strings = generated.type() == ElementType::kString;
  std::vector<std::string> words = holds_strings ? generated.strings() : std::vector<std::string>();
  std::mt19937_64 random(seed);
  for (const auto& [column, categories] : CategoriesByColumn(input, width)) {
    if (holds_strings != (categories.type() == ElementType::kString)) continue;
    for (int64_t i = column; i < generated.size(); i += width) {
      const auto drawn = static_cast<int64_t>(random() % categories.size());
      if (holds_strings) {
        words[i] = categories.strings()[drawn];
      } else if (IsFloat(categories.type())) {
        generated.SetDouble(i, categories.DoubleAt(drawn));
      } else {
        generated.SetInt(i, categories.IntAt(drawn));
      }
    }
  }
  return holds_strings ? Tensor::Strings(generated.dims(), std::move(words)) : generated;
}

}  // namespace graphweld
