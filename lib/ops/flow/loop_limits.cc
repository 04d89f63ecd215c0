#include "ops/flow/loop_limits.h"

#include <ctime>
#include <utility>

#include "support/error.h"

namespace graphweld {
namespace {

constexpr int64_t kUnbudgetedIterations = 256;

thread_local const LoopBudget* current_budget = nullptr;
thread_local RunningLoop* innermost_loop = nullptr;

std::chrono::nanoseconds ThreadCpuTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

LoopBudget::LoopBudget(std::chrono::seconds cpu_time)
    : cpu_time_(cpu_time), outer_(std::exchange(current_budget, this)) {}

LoopBudget::~LoopBudget() { current_budget = outer_; }

RunningLoop::RunningLoop(int64_t trips, bool may_stop_early)
    : outer_(innermost_loop),
      outermost_(outer_ ? outer_->outermost_ : this),
      most_iterations_(static_cast<double>(trips) * (outer_ ? outer_->most_iterations_ : 1)) {
  if (!may_stop_early && trips > kMaxIterations)
    Fail(ErrorKind::kLimit, "it would not end within ", kMaxIterations, " iterations");
  if (!outer_) start_ = ThreadCpuTime();
  innermost_loop = this;
}

RunningLoop::~RunningLoop() { innermost_loop = outer_; }

void RunningLoop::BeginIteration() {
  const int64_t done = outermost_->iterations_++;
  if (done == kMaxIterations)
    Fail(ErrorKind::kLimit, "it has not ended after ", kMaxIterations, " iterations");
  if (!current_budget || most_iterations_ <= kMaxIterations || done < kUnbudgetedIterations) return;
  if (ThreadCpuTime() - outermost_->start_ >= current_budget->cpu_time_)
    Fail(ErrorKind::kLimit, "it has not ended after ", current_budget->cpu_time_.count(), " s of CPU time");
}

}  // namespace graphweld
