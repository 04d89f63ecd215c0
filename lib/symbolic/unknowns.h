// Tells the unknowns that a computation made from those that it was given.
#pragma once

#include <cstdint>

#include "symbolic/expr.h"

namespace graphweld {

class UnknownsSince {
 public:
  UnknownsSince();  // Now.
  bool AppearIn(const Expr& expression) const;

 private:
  int64_t last_id_;
};

}  // namespace graphweld
