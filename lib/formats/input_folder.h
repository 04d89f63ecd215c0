// Which file of a folder holds which input of a graph.
#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// "NAME.npy", with "_" for each "/".
std::string FileNameOfInput(const Value& input);

// A file's name for each input, or "" where there is none. No file serves two inputs.
//
// An input is read from NAME.npy, or else from input_K.pb or input_K.npy if it is the K-th without a default.
// A .pb file that stores the name of an input belongs to that one. Throws kInput when the folder can be read
// in two ways.
std::vector<std::string> MatchInputFiles(const Graph& graph, const std::string& folder);

}  // namespace graphweld
