#include "report/version.h"

namespace graphweld {

std::string_view ProgramVersion() { return GRAPHWELD_VERSION; }

}  // namespace graphweld
