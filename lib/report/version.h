#pragma once

#include <string_view>

namespace graphweld {

std::string_view ProgramVersion();  // "1.0.0"

}  // namespace graphweld
