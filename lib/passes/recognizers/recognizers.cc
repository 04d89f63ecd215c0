#include "passes/recognizers/recognizers.h"

namespace graphweld {

std::vector<RecognizerRule> RecognizerRules() { return {}; }

}  // namespace graphweld
