#include "verify/verdict.h"

namespace graphweld {

std::string_view NameOf(VerificationStatus status) {
  constexpr std::string_view kNames[] = {"skipped", "unverified", "failed", "passed"};
  return kNames[static_cast<int>(status)];
}

}  // namespace graphweld
