// A drawing of a model for Graphviz. It can be written, and not read.
#pragma once

#include <string>

#include "graph/graph.h"

namespace graphweld {

bool IsDotFile(const std::string& path);  // .dot or .gv

// Nodes are boxes that list their constants, edges carry types, and subgraphs are clusters.
std::string DotText(const Model& model);

}  // namespace graphweld
