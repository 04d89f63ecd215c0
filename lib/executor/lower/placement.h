// Chooses where a step's result goes: into a buffer of its own, or straight into the Concat that reads it.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "executor/memory/view.h"
#include "graph/graph.h"

namespace graphweld {

// How far from dense a step can write.
enum class Gaps { kNone, kBetweenRows, kAnywhere };

class Placement {
 public:
  // `may_fill` tells whether a Concat is still to be lowered and may be filled ahead.
  Placement(std::deque<Buffer>& buffers, std::function<bool(const Node&)> may_fill)
      : buffers_(buffers), may_fill_(std::move(may_fill)) {}

  View NewView(ElementType type, Dims dims, const AxisOrder& order);
  View Place(const Value& value, const AxisOrder& order, Gaps gaps);
  // Makes `view` the place of `value`, and of the parts that it is concatenated from, if their steps can
  // write there.
  void Promise(const Value& value, View view) { promised_[value.id] = std::move(view); }

 private:
  // The largest Concat that reads the value: of the growing lists of a dense block, it holds all the others.
  const Use* FindConcat(const Value& value) const;

  std::deque<Buffer>& buffers_;
  std::function<bool(const Node&)> may_fill_;
  std::map<int, View> promised_;  // By value id: the places of Concats' results that are partly filled.
  int depth_ = 0;
};

}  // namespace graphweld
