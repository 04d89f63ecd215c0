// Checks sites of one model where they stand.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "verify/fragment_trial.h"
#include "verify/real_values.h"
#include "verify/verifier.h"

namespace graphweld {

// What was found for each signature. It may serve several models that are rewritten alike.
using SiteResults = std::unordered_map<uint64_t, LocalResult>;

// How thoroughly the sites of one kind are checked, and what is left to spend on them.
struct SiteEffort {
  bool extremes = true;
  bool each_on_real = false;  // Also a site that differs from a checked one in its weights alone.
  int64_t runs = 0;           // Of sites that are not alike. Later ones stay unchecked.
  double extremes_work = 0;   // As in Trial::WorkOfRun. Later sites run on real values only.
};

class SiteChecker {
 public:
  // The model may be rewritten between checks. All three must outlive the checker.
  SiteChecker(const Model& model, const VerifyOptions& options, SiteResults& results)
      : model_(model), options_(options), results_(results) {}

  LocalResult Check(Site& site, SiteEffort& effort);
  // The rewrite of this site is about to be committed.
  void Accept(const Site& site);

  DataFlow& flow() { return flow_; }

 private:
  LocalResult Run(const Fragment& fragment, const GraphState& before, double& extremes_work);

  const Model& model_;
  const VerifyOptions& options_;
  SiteResults& results_;
  DataFlow flow_;
  std::optional<RealValues> real_;  // Made when first needed.
};

}  // namespace graphweld
