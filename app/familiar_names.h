// What onnxsim's and onnxslim's names for their optimizers stand for here.
#pragma once

#include <string>
#include <vector>

namespace graphweld {

// The passes and rules that would make the optimizer's change. Any other name is taken to be one of ours.
std::vector<std::string> NamesToSkip(const std::string& name);

// For an optimizer that is asked for: the --precision that does its work, or "" where the default pipeline
// does. Throws kUsage, with what to use instead, for any other.
std::string PrecisionToEnable(const std::string& name);

}  // namespace graphweld
