#include "verify/categories.h"

#include <map>
#include <random>
#include <utility>

#include "ops/ml/encoders.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"

namespace graphweld {
namespace {

bool SelectsColumns(const Node& node) {
  return node.Is("Gather") || node.Is("Slice") || node.Is("Split") ||
         (node.op == "ArrayFeatureExtractor" && IsUnderstood(node));
}

// The node's results for a first input that holds, at each position, the number of the column found there.
// None if the node changes the values, or its other operands are not known.
std::vector<Datum> Followed(const Model& model, const Node& node, const Tensor& columns) {
  if (node.Is("Cast")) return {columns};
  if (!HasTrait(node, kView) && !SelectsColumns(node)) return {};
  std::vector<Datum> operands = {columns};
  for (int i = 1; i < std::ssize(node.inputs); ++i) {
    if (!operands.emplace_back(Op(node).Known(i)) && node.input(i)) return {};
  }
  return EvaluateNode(model, node, operands);
}

// A column is a position along the last axis.
std::map<int64_t, Tensor> CategoriesByColumn(const Model& model, const Value& input, const Dims& dims,
                                             int64_t width) {
  Tensor numbers(ElementType::kInt32, dims);
  for (int64_t i = 0; i < numbers.size(); ++i) numbers.SetInt(i, i % width);
  std::map<int64_t, Tensor> found;
  for (std::vector<std::pair<const Value*, Tensor>> pending = {{&input, numbers}}; !pending.empty();) {
    const auto [value, columns] = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses) {
      if (use.index != 0) continue;
      if (const Tensor categories = CategoriesOf(*use.node)) {
        for (const int64_t column : columns.ToInts()) found.try_emplace(column, categories);
      }
      const std::vector<Datum> results = Followed(model, *use.node, columns);
      for (size_t i = 0; i < results.size(); ++i) {
        if (use.node->output(i)) pending.emplace_back(use.node->output(i), results[i].tensor);
      }
    }
  }
  return found;
}

}  // namespace

Tensor WithCategories(Tensor generated, const Model& model, const Value& input, uint64_t seed) {
  const int64_t width = generated.rank() > 0 ? generated.dims().back() : 1;
  const bool holds_strings = generated.type() == ElementType::kString;
  std::vector<std::string> words = holds_strings ? generated.strings() : std::vector<std::string>();
  std::mt19937_64 random(seed);
  for (const auto& [column, categories] : CategoriesByColumn(model, input, generated.dims(), width)) {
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
