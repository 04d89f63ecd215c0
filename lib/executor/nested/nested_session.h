// A part of a model that one step of a plan runs as a model of its own.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "executor/memory/weight_cache.h"
#include "executor/runtime/inner_steps.h"
#include "executor/runtime/runtime.h"
#include "executor/session.h"

namespace graphweld {

// It has plans and an arena of its own, on the threads of the outer plan. It runs no passes, since they have
// seen these nodes in the outer model.
class NestedSession {
 public:
  // The outer model's constants are packed into `weights`, if given, which must outlive the session.
  NestedSession(Model model, SessionRole role, const Runtime& outer, WeightCache* weights,
                std::vector<CacheLink> links = {});

  // Like Session::Decode, with `links` for its caches. These are its own, unless the outer session lends it
  // one for each link. The results share no bytes with anything, except for the tensors of a sequence.
  std::vector<Datum> Run(std::span<const Datum> inputs, InnerSteps& steps,
                         std::span<GrowingCache* const> caches = {});
  Tensor CacheContents(int input) const { return session_.CacheContents(input); }

  const Model& model() const;
  const std::vector<CacheLink>& links() const { return links_; }
  int64_t UnsharedBytes() const;
  void AddMemoryTo(PlanStatistics& statistics) const;  // That of the plan that ran last.

 private:
  Session session_;
  std::vector<CacheLink> links_;
  std::vector<double> step_ms_;
};

}  // namespace graphweld
