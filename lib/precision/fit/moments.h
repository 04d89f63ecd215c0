// The second moments of what a layer's weights multiply. With H their matrix, an error e in a column of
// weights adds transposed(e) H e to the squared error of the result.
#pragma once

#include <cstdint>
#include <vector>

#include "precision/fit/matrix.h"
#include "precision/structure/layers.h"

namespace graphweld::precision {

// How rounding errors are passed on among the rows from `first` on. With H = transposed(R) R in `order`, a
// row is best rounded after all later ones, to its weight plus their errors times its row of R over R's
// diagonal.
struct Feedback {
  int64_t first = 0;
  std::vector<int64_t> order;     // Counted from `first`. The weightiest come last, and so are rounded first.
  std::vector<float> factor;      // R over its diagonal, row-major; empty where no error is passed on.
  std::vector<float> importance;  // By position in `order`: what a squared error there costs in the end.
};

class Moments {
 public:
  // `samples` is how many operands will be added, and limits the positions that are taken from each.
  Moments(const Layer& layer, int64_t samples);
  static int64_t BytesFor(const Layer& layer);

  void Add(Machine& machine, const Node& reader, const Tensor& operand);
  bool empty() const { return positions_ == 0; }

  // Covers the group's rows. Deep layers have several, since H is kept only in squares along its diagonal.
  std::vector<Feedback> FeedbackOf(Machine& machine, int64_t group) const;

 private:
  int64_t GramOffset(int64_t group, int64_t first) const;
  Feedback FeedbackOfBand(Machine& machine, int64_t group, int64_t first) const;

  const Layer& layer_;
  int64_t band_rows_, most_positions_;
  int64_t positions_ = 0;
  std::vector<float> sums_, grams_;
};

}  // namespace graphweld::precision
