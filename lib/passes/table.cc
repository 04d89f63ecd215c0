// The one table of passes. Composites are recognised before the algebra that would break them up.
#include <algorithm>
#include <vector>

#include "passes/passes.h"

namespace graphweld {

std::span<const Pass> AllPasses() {
  using enum Exactness;
  static const std::vector<Pass> passes = {
      // Clean-up.

      // Rules: the user's, composites, algebra, folding into weights.
      {"user_rules", kExact, "The rules given with --rules", RunUserRules},
      {"activations", kExact, "Recognises HardSigmoid, HardSwish, Swish, Mish, Gelu and others", RunBuiltInRules},
      {"normalizations", kRounding, "Recognises layer, RMS and group normalization", RunBuiltInRules},
      {"algebra", kExact, "Removes neutral arithmetic and merges chains of clamps and constants", RunBuiltInRules},
      {"weights", kExact, "Folds scales, shifts and BatchNormalization into linear layers", RunBuiltInRules},
      {"windows", kExact, "Folds Pad into convolutions and pools, and convolves the smaller image", RunBuiltInRules},

      // Layout.
  };
  return passes;
}

const Pass* FindPass(std::string_view name) {
  const auto found = std::ranges::find(AllPasses(), name, &Pass::name);
  return found == AllPasses().end() ? nullptr : &*found;
}

}  // namespace graphweld
