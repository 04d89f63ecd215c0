// A place in a model where some values are claimed to equal others, with the nodes that must run to see
// whether they do.
#pragma once

#include <unordered_set>
#include <utility>
#include <vector>

#include "verify/data_flow.h"
#include "verify/excerpt.h"

namespace graphweld {

struct Site {
  // The first of a pair is read in the state `before`, and the second in the present one.
  std::vector<std::pair<const Value*, const Value*>> claims;
  GraphState before;
  std::unordered_set<const Node*> nodes;
  std::vector<const Value*> changed;  // Older values that may now hold something else.
};

// The site of the rewrite that the editor is about to commit.
Site SiteOf(const Editor& editor, DataFlow& flow);

// The values from outside that the site reads, each once.
std::vector<const Value*> OperandsOf(const Site& site);

// Takes in the nodes that tie the operands to each other or limit their range, such as a shared mean or a
// Relu. Returns whether the operands that are data may then be given any values.
bool AddContext(Site& site, DataFlow& flow);

}  // namespace graphweld
