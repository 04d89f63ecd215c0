// Small models for the tests of verification.
#pragma once

#include <string>

#include "harness/rewrite_check.h"
#include "support/text.h"
#include "verify/verifier.h"

namespace graphweld {

inline constexpr int64_t kAmple = 1 << 30;

inline Model ModelOf(const std::string& text) {
  return TestModel(R"(<ir_version: 10, opset_import: ["" : 18, "vendor" : 1, "local" : 1]> g )" + text);
}

// As `graphweld verify` on two bodies under one head.
inline Verification Check(const std::string& head, const std::string& expected, const std::string& actual,
                          int64_t budget = kAmple) {
  return Verify(ModelOf(StrCat(head, "{", expected, "}")), ModelOf(StrCat(head, "{", actual, "}")),
                {.memory_budget = budget, .compares_tensors = true});
}

}  // namespace graphweld
