// Checks each rewrite of a pipeline where it stands, before it is committed: the nodes that it removes
// against those that it adds, on the model's own values and on extreme ones.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "passes/pipeline/pipeline.h"
#include "verify/site_checker.h"

namespace graphweld {

struct RefusedRewrite {
  std::string site;  // As in RewriteLimits::skipped_sites.
  FailedOptimization failure;
};

struct RewriteChecks {
  int64_t checked = 0;
  std::vector<RefusedRewrite> refused;
};

class RewriteChecker {
 public:
  // The options must outlive the checker.
  RewriteChecker(const Pipeline& pipeline, const VerifyOptions& options);

  // RunPipeline without the rewrites that differ. What was found in an earlier run is not run again.
  PipelineResult Run(Model& model, Pipeline pipeline, RewriteChecks& checks,
                     const std::function<void(const std::string& pass)>& on_pass);

 private:
  const VerifyOptions& options_;
  SiteResults results_;
  std::map<std::string, SiteEffort> efforts_;  // By the name of the rule or pass.
};

}  // namespace graphweld
