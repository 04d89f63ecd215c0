// Whether two results agree. An element may be off by `atol`, plus `rtol` times the largest magnitude in the
// expected tensor: rounding errors follow the size of the sums, not of the element that is left of them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "graph/graph.h"
#include "ops/datum.h"

namespace graphweld {

struct Tolerance {
  std::optional<double> rtol, atol;  // Empty: by element type. Integers must be equal.
  // The narrowest float that the result went through, where that is narrower than its own type.
  ElementType precision = ElementType::kUnknown;
  bool approximate = false;  // Allows for relaxed rewrites.
  // Elements expected to be infinite, or NaN, are passed over: a rewrite may avoid an overflow.
  bool ignores_infinities = false, ignores_nans = false;
};

// The default tolerance for results of this model.
Tolerance ToleranceFor(const Model& model);

struct Agreement {
  std::string difference;   // "element [0,3] is 0.73, not 0.46"; empty when they agree.
  bool same_layout = true;  // In kind, type and shape. Otherwise the figures below say nothing.
  double absolute_error = 0;
  double relative_error = 0;  // Against the largest magnitude.
  int64_t compared = 0;       // Finite elements.
  int64_t differing = 0;

  bool holds() const { return difference.empty(); }
};

Agreement Compare(const Datum& expected, const Datum& actual, const Tolerance& tolerance = {});

}  // namespace graphweld
