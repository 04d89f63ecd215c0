// The two sides of a site as models of their own.
#pragma once

#include <cstdint>
#include <vector>

#include "verify/model_pair.h"
#include "verify/site.h"

namespace graphweld {

struct Fragment {
  ModelPair pair;
  std::vector<const Value*> operands;  // The values of the site's model that the inputs stand for.
  std::vector<bool> is_free;           // For each operand, whether it may be given any values.
  // Equal for sites that differ in nothing but their weights, as the layers of one model do.
  uint64_t signature = 0;
};

Fragment CutOut(const Model& model, const Site& site, DataFlow& flow);

}  // namespace graphweld
