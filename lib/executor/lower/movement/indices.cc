#include "executor/lower/movement/indices.h"

#include <algorithm>
#include <span>

#include "executor/lower/lowering.h"
#include "ops/schema/op.h"
#include "support/integers.h"

namespace graphweld {

bool ElementIndicesFit(const Node& node) {
  const Dims data = DimsOf(*node.input(0)), indices = DimsOf(*node.input(1));
  if (data.size() != indices.size()) return false;
  const int axis = NormalizeAxis(Op(node).Int("axis"), static_cast<int>(data.size()));
  for (int other = 0; other < std::ssize(data); ++other) {
    if (other != axis && indices[other] > data[other]) return false;
  }
  return true;
}

std::optional<IndexTuples> IndexTuples::Of(const Node& node) {
  const Dims data = DimsOf(*node.input(0)), indices = DimsOf(*node.input(1));
  const int64_t batch_rank = Op(node).FindInt("batch_dims").value_or(0);
  if (batch_rank < 0 || batch_rank >= std::ssize(indices) || indices.back() > std::ssize(data) - batch_rank ||
      !std::equal(data.begin(), data.begin() + batch_rank, indices.begin()))
    return std::nullopt;
  const auto indexed = data.begin() + batch_rank, rest = indexed + indices.back();
  IndexTuples tuples{.lengths = Dims(indexed, rest), .runs_dims = Dims(indices.begin(), indices.end() - 1)};
  tuples.count = CheckedProduct(tuples.runs_dims);
  tuples.per_batch = CheckedProduct(std::span(tuples.runs_dims).subspan(batch_rank));
  tuples.run = CheckedProduct(std::span(rest, data.end()));
  tuples.runs_dims.insert(tuples.runs_dims.end(), rest, data.end());
  return tuples;
}

}  // namespace graphweld
