#include "executor/nested/nested_session.h"

#include <utility>

#include "executor/prepare/open_length.h"
#include "executor/prepare/plan_basis.h"

namespace graphweld {
namespace {

std::shared_ptr<PlanBasis> NestedBasis(Model model, SessionRole role, WeightCache* weights) {
  for (Value* input : model.graph().inputs) {
    input->declared = {.kind = input->type.kind, .element = input->type.element};
    input->default_value = {};
  }
  auto basis = std::make_shared<PlanBasis>(std::move(model), weights);
  basis->simplified = true;
  // A region's own lengths are bound, or it would be a region again.
  if (role == SessionRole::kSubgraph) basis->open_caches = CachesOfOpenLength(basis->model);
  return basis;
}

// While it lives, the contents of the outer caches are in the inner ones.
class CacheLoan {
 public:
  CacheLoan(std::span<GrowingCache* const> outer, std::deque<GrowingCache>& inner)
      : outer_(outer), inner_(inner) {
    Swap();
  }
  CacheLoan(const CacheLoan&) = delete;
  ~CacheLoan() { Swap(); }

 private:
  void Swap() {
    for (size_t i = 0; i < outer_.size(); ++i) outer_[i]->Swap(inner_[i]);
  }

  std::span<GrowingCache* const> outer_;
  std::deque<GrowingCache>& inner_;
};

}  // namespace

NestedSession::NestedSession(Model model, SessionRole role, const Runtime& outer, WeightCache* weights,
                             std::vector<CacheLink> links)
    : session_(NestedBasis(std::move(model), role, weights), std::make_shared<Runtime>(outer, role)),
      links_(std::move(links)) {
  for (const CacheLink& link : links_) session_.runtime_->caches.emplace_back(link);
}

std::vector<Datum> NestedSession::Run(std::span<const Datum> inputs, InnerSteps& steps,
                                      std::span<GrowingCache* const> caches) {
  const CacheLoan loan(caches, session_.runtime_->caches);
  session_.runtime_->step_ms = steps.recording() ? &step_ms_ : nullptr;
  std::vector<Datum> results = links_.empty() ? session_.Run(inputs) : session_.Decode(inputs);
  if (steps.recording()) steps.Record(session_.plans_.front().plan, step_ms_);
  return results;
}

const Model& NestedSession::model() const { return session_.source_->model; }

int64_t NestedSession::UnsharedBytes() const {
  return session_.source_->weights.bytes() + session_.PlanBytes();
}

void NestedSession::AddMemoryTo(PlanStatistics& statistics) const {
  if (session_.plans_.empty()) return;
  const PlanStatistics latest = session_.plans_.front().plan.statistics();
  statistics.arena_bytes += latest.arena_bytes;
  statistics.live_bytes += latest.live_bytes;
  statistics.weight_bytes += latest.weight_bytes;
}

}  // namespace graphweld
