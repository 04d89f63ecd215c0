// Tensors and sequences, to and from the structures of interface.h.
#pragma once

#include <deque>
#include <vector>

#include "binding/interface.h"
#include "ops/reference/datum.h"
#include "support/json.h"

namespace graphweld {

// A tensor of a plain type reads the caller's memory. All else is copied, since the executor may hand it on
// as an output.
Datum DatumOf(const GraphweldValue& value);

inline Json BoolJson(bool value) { return Json(Json::Kind::kBool, value ? "true" : "false"); }

// With elements of its own.
Tensor DeepCopy(const Tensor& tensor);

// Describes data, and keeps alive all that the descriptions point to.
class ValueStore {
 public:
  GraphweldValue Describe(const Datum& datum);

 private:
  const GraphweldValue* DescribeStrings(const Tensor& tensor);

  std::deque<Tensor> tensors_;
  std::deque<int64_t> lengths_;
  std::deque<std::vector<GraphweldValue>> lists_;
};

}  // namespace graphweld
