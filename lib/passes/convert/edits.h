// Edits of a model's interface, as flags and pipeline files ask for them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

inline constexpr int64_t kKeptDimension = -1;  // This axis stays as it is declared.
inline constexpr int64_t kOpenDimension = -2;  // This axis takes any size.

struct RequestedAxis {
  int64_t size = kOpenDimension;
  std::string name;  // Of an open axis. Without one, it keeps the name that it has or is given a new one.
  bool operator==(const RequestedAxis&) const = default;
};
using RequestedShape = std::vector<RequestedAxis>;
using RequestedShapes = std::map<std::string, RequestedShape>;  // By input; "" is the only input.

// Fixes, opens and names the input's axes. Throws kUsage, and leaves the model inferred.
void SetInputShape(Model& model, const std::string& input, const RequestedShape& shape);

using NewNames = std::map<std::string, std::string>;  // By the old name of an input, output or dimension.

// Throws kUsage unless each old name is the model's, and the inputs and outputs still differ in name.
void CheckNewNames(const Model& model, const NewNames& names);
// All names change at once, so two may be swapped. Leaves the model inferred.
void Rename(Model& model, const NewNames& names);

}  // namespace graphweld
