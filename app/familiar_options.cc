#include "familiar_options.h"

#include <string>

namespace graphweld {
namespace {

using Arity = Flag::Arity;

constexpr const char* kFolding = "fold_constants";

void SkipOptimization(const std::string& name, PipelineSettings& settings) {
  if (name.empty()) {
    settings.passes = {kFolding};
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
               [&settings](const std::string&) { SkipOptimization("fuse_bn_into_conv", settings); });
  flags.Custom("--no-large-tensor", "SIZE", Arity::kOptional, "As --fold-limit",
               [&settings](const std::string& size) {
                 settings.fold_limit_bytes = ParseByteSize(size.empty() ? "1KB" : size);
               });
}

}  // namespace graphweld
