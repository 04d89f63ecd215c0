// A drawing of a model for Graphviz. It can be written, and not read.
#pragma once

#include <cstdint>
#include <string>

#include "graph/graph.h"

namespace graphweld {

bool IsDotFile(const std::string& path);  // .dot or .gv

// Nodes are boxes that list their constants, edges carry types, and subgraphs are clusters. Returns the size.
int64_t SaveDot(const Model& model, const std::string& path);

}  // namespace graphweld
