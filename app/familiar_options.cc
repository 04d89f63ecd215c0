#include "familiar_options.h"

#include <string>

#include <map>

namespace graphweld {
namespace {

using Arity = Flag::Arity;

constexpr const char* kFolding = "constant_folding";

// onnxsim's names for its optimizers, and the passes or rules that do their work.
const std::map<std::string, std::vector<std::string>> kOnnxsimNames = {
    {"fuse_bn", {"batch_norm_after_layer", "batch_norm_after_matmul", "batch_norm_before_layer"}},
    {"fuse_bn_into_conv", {"batch_norm_after_layer", "batch_norm_before_layer"}},
    {"fuse_add_bias_into_conv", {"shift_after_layer"}},
    {"fuse_matmul_add_bias_into_gemm", {"matmul_add"}},
    {"fuse_transpose_into_gemm", {"transpose_into_gemm"}},
    {"fuse_pad_into_conv", {"pad_into_conv"}},
    {"fuse_pad_into_pool", {"pad_into_average_pool", "pad_into_max_pool"}},
    {"fuse_consecutive_log_softmax", {"log_softmax"}},
    {"fuse_consecutive_concats", {"concat_chains"}},
    {"fuse_consecutive_slices", {"slice_chains"}},
    {"fuse_consecutive_squeezes", {"reshape_chains"}},
    {"fuse_consecutive_unsqueezes", {"reshape_chains"}},
    {"fuse_consecutive_transposes", {"transpose_chains"}},
    {"fuse_qkv", {"sibling_matmuls"}},
    {"eliminate_deadend", {"dead_code"}},
    {"eliminate_common_subexpression", {"common_subexpressions"}},
    {"eliminate_duplicate_initializer", {"duplicate_weights"}},
    {"eliminate_if_with_const_cond", {"control_flow"}},
    {"eliminate_identity", {"no_ops"}},
};

void SkipOptimization(const std::string& name, PipelineSettings& settings) {
  if (name.starts_with("eliminate_nop_")) {
    settings.skip.emplace_back("no_ops");
  } else if (name.empty()) {
    settings.passes = {kFolding};
  } else if (const auto known = kOnnxsimNames.find(name); known != kOnnxsimNames.end()) {
    settings.skip.insert(settings.skip.end(), known->second.begin(), known->second.end());
  } else {
    settings.skip.push_back(name);
  }
}

}  // namespace

void AddFamiliarPipelineFlags(Flags& flags, PipelineSettings& settings) {
  flags.Group("As in onnxsim");
  flags.Custom("--skip-optimization", "NAME", Arity::kAny, "Leave these out; alone, only fold constants",
               [&settings](const std::string& name) { SkipOptimization(name, settings); });
  flags.Custom("--skip-constant-folding", "", Arity::kNone, "Do not fold constants",
               [&settings](const std::string&) { settings.skip.emplace_back(kFolding); });
  flags.Custom("--skip-fuse-bn", "", Arity::kNone, "Keep BatchNormalization nodes",
               [&settings](const std::string&) { SkipOptimization("fuse_bn", settings); });
  flags.Custom("--no-large-tensor", "SIZE", Arity::kOptional, "As --fold-limit",
               [&settings](const std::string& size) {
                 settings.fold_limit_bytes = ParseByteSize(size.empty() ? "1KB" : size);
               });
}

}  // namespace graphweld
