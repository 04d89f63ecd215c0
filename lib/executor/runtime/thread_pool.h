// The threads that share the work of one step.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace graphweld {

// The calling thread is worker 0. Each worker starts on its own contiguous share of the tasks, so that
// successive steps find their rows in the same core's cache, and then takes what others have not begun. A
// worker that the system has descheduled therefore delays nobody unless it is inside a task.
//
// Idle workers spin for a moment and then sleep. One thread at a time may use a pool, and not from a task.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }

  // Calls body(task, worker) once for each task < tasks and returns when all have finished. `worker` is below
  // threads() and is for choosing scratch memory only: which worker gets a task varies from call to call.
  // Allocates nothing. If tasks throw, one of their exceptions is rethrown.
  template <typename Body>
  void ParallelFor(int64_t tasks, const Body& body) {
    if (threads_ == 1 || tasks <= 1) {
      for (int64_t task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    Run(tasks, &body, [](const void* erased, int64_t task, int worker) {
      (*static_cast<const Body*>(erased))(task, worker);
    });
  }

  // Calls body(begin, end, worker) on disjoint ranges that cover [0, count), each at least `grain` long
  // unless it is the only one. Make `grain` about two microseconds of work.
  template <typename Body>
  void ParallelRanges(int64_t count, int64_t grain, const Body& body) {
    if (count <= 0) return;
    int64_t ranges =
        threads_ == 1 ? 1 : std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, 4 * threads_);
    if (ranges > threads_) ranges -= ranges % threads_;
    ParallelFor(ranges, [&](int64_t range, int worker) {
      body(count * range / ranges, count * (range + 1) / ranges, worker);
    });
  }

 private:
  using Call = void (*)(const void* body, int64_t task, int worker);
  class Workers;

  void Run(int64_t tasks, const void* body, Call call);

  int threads_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace graphweld
