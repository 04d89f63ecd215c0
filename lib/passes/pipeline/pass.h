// What a pass is. passes/pipeline/table.cc lists them all.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rewrite/rewriter.h"

namespace graphweld {

// A file of rules in the rule language.
struct RuleSource {
  std::string path;  // For messages.
  std::string text;
};

inline constexpr int64_t kDefaultFoldLimitBytes = int64_t{64} << 20;

struct PassOptions {
  // The most bytes by which folding one node may grow the model.
  int64_t fold_limit_bytes = kDefaultFoldLimitBytes;
  // All folding together may grow the weights by this share, or by these bytes if that is more.
  double fold_growth = 0.03;
  int64_t fold_allowance_bytes = 1024;
  // The least total growth allowed, so that a `fold_limit_bytes` chosen by the user is not undone by the
  // total.
  int64_t fold_total_bytes = 0;
  // The most iterations of a Loop that are unrolled.
  int64_t unroll_limit = 8;
  std::vector<RuleSource> user_rules;
};

struct PassContext {
  Rewriter& rewriter;
  const PassOptions& options;
  const std::string& name;          // The pass's own, for Rewriter::Apply.
  int64_t loaded_weight_bytes = 0;  // The size of the constants before the first pass.
  Model& model() const { return rewriter.model(); }
};

enum class Schedule {
  kAlways,
  kLate,       // Once the others are done, as its result would hide their patterns.
  kLast,       // After the late passes, whose patterns its result would hide.
  kOnRequest,  // It helps one runtime and costs time in another.
};

struct Pass {
  std::string_view name;
  // The weakest class among its rewrites that is still worth running it for. A pass with rewrites of several
  // classes asks Rewriter::Allows.
  Exactness exactness;
  std::string_view summary;
  void (*run)(const PassContext&);
  Schedule schedule = Schedule::kAlways;
};

std::span<const Pass> AllPasses();  // In the order of the default pipeline.
const Pass* FindPass(std::string_view name);

int64_t WeightBytes(const Model& model);  // The size of the constants in use.

}  // namespace graphweld
