#include "passes/rule_passes.h"

#include "support/error.h"

namespace graphweld {

std::vector<RuleSummary> ListRules(const PassOptions&) { return {}; }

void RunRule(const PassContext&, std::string_view rule) {
  Fail(ErrorKind::kUsage, "there is no rule named ", rule);
}

}  // namespace graphweld
