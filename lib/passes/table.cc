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

      // Layout.
  };
  return passes;
}

const Pass* FindPass(std::string_view name) {
  const auto found = std::ranges::find(AllPasses(), name, &Pass::name);
  return found == AllPasses().end() ? nullptr : &*found;
}

}  // namespace graphweld
