// Whether two results agree: an element may be off by `atol`, plus `rtol` times a magnitude.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

struct Tolerance {
  std::optional<double> rtol, atol;  // Empty: by element type. Integers must be equal.
  // The narrowest float that the result went through, where that is narrower than its own type.
  ElementType precision = ElementType::kUnknown;
  bool approximate = false;  // Allows for relaxed rewrites.
  // Elements expected to be infinite, or NaN, are passed over: a rewrite may avoid an overflow.
  bool ignores_infinities = false, ignores_nans = false;
  // The magnitude is the largest in the expected tensor, or with this the typical one of the element's group
  // (see MagnitudeGroups). The default `atol` then only covers underflow, so a tiny output is seen too.
  bool by_group = false;
  // Operators were spelt out. Their parts may cancel where the whole did not, as 1 + tanh(x) does in a GELU,
  // so small elements are not held to their own group's magnitude.
  bool spelt_out = false;
  double factor = 1;  // Of every bound.

  bool is_users() const { return rtol || atol; }
  // Whether the user's bounds accept what the default ones for float32 would not.
  bool IsLoosened() const;
};

// The default tolerance for results of this model.
Tolerance ToleranceFor(const Model& model);
// For each output of the main graph, the narrowest float on the paths to it.
std::vector<ElementType> OutputPrecisions(const Model& model);

// How far the elements of one group are out of bounds.
struct Excess {
  int64_t count = 0;
  double worst = 0;  // The largest error, in multiples of its bound.
};

struct Agreement {
  std::string difference;   // "element [0,3] is 0.73, not 0.46"; empty when they agree.
  bool same_layout = true;  // In kind, type and shape. Otherwise the figures below say nothing.
  double absolute_error = 0;
  double relative_error = 0;  // Against the largest magnitude.
  int64_t compared = 0;       // Finite elements.
  int64_t differing = 0;
  std::vector<Excess> excesses;  // By group.

  bool holds() const { return difference.empty(); }
};

Agreement Compare(const Datum& expected, const Datum& actual, const Tolerance& tolerance = {});

}  // namespace graphweld
