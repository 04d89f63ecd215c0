#include "executor/runtime/thread_pool.h"

#include <atomic>
#include <chrono>
#include <exception>
#include <limits>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "support/error.h"

namespace graphweld {
namespace {

using Clock = std::chrono::steady_clock;

// A waiter offers its core this often, in case the thread that it waits for needs that very core.
constexpr auto kYieldEvery = std::chrono::microseconds(20);
// Longer than the serial steps between two parallel ones; waking a sleeper costs some 50 microseconds.
constexpr auto kSleepAfter = std::chrono::milliseconds(1);

void Pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

// Whether `ready` came true before `patience` ran out.
template <typename Ready>
bool SpinUntil(const Ready& ready, Clock::duration patience) {
  if (ready()) return true;
  const Clock::time_point start = Clock::now();
  for (Clock::time_point next_yield = start + kYieldEvery;;) {
    for (int spin = 0; spin < 32; ++spin) {
      if (ready()) return true;
      Pause();
    }
    const Clock::time_point now = Clock::now();
    if (now - start > patience) return false;
    if (now > next_yield) {
      std::this_thread::yield();
      next_yield = now + kYieldEvery;
    }
  }
}

}  // namespace

// The tasks of one worker that nobody has begun, on a cache line of their own.
class alignas(64) Share {
 public:
  void Assign(uint32_t begin, uint32_t end) { range_.store({begin, end}, std::memory_order_release); }

  // The owner takes from the front and others from the back, so that each walks through adjacent tasks.
  std::optional<uint32_t> Take(bool from_front) {
    Range seen = range_.load(std::memory_order_relaxed);
    while (seen.begin < seen.end) {
      const Range rest = from_front ? Range{seen.begin + 1, seen.end} : Range{seen.begin, seen.end - 1};
      if (range_.compare_exchange_weak(seen, rest, std::memory_order_acquire)) {
        return from_front ? seen.begin : rest.end;
      }
    }
    return std::nullopt;
  }

 private:
  struct alignas(8) Range {
    uint32_t begin, end;
  };
  std::atomic<Range> range_{Range{0, 0}};
};

class ThreadPool::Workers {
 public:
  explicit Workers(int count) : shares_(count) {}

  ~Workers() {
    stopping_ = true;
    Announce();
    for (std::thread& thread : threads_) thread.join();
  }

  // Apart from the constructor, so that the destructor joins the first threads if a later one fails to start.
  void Start() {
    for (int worker = 1; worker < shares_.size(); ++worker)
      threads_.emplace_back([=, this] { Serve(worker); });
  }

  void Run(int64_t tasks, const void* body, Call call) {
    body_ = body;
    call_ = call;
    unfinished_.store(tasks, std::memory_order_relaxed);
    const int64_t count = shares_.size();
    const auto boundary = [&](int64_t worker) { return (tasks * worker + count - 1) / count; };
    for (int64_t worker = 0; worker < count; ++worker)
      shares_[worker].Assign(boundary(worker), boundary(worker + 1));
    Announce();
    Drain(0);
    SpinUntil([&] { return unfinished_.load(std::memory_order_acquire) == 0; }, Clock::duration::max());
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void Announce() {
    ++generation_;
    if (sleepers_ > 0) generation_.notify_all();
  }

  void Serve(int worker) {
    for (uint32_t seen = 0;;) {
      if (!SpinUntil([&] { return generation_.load(std::memory_order_relaxed) != seen; }, kSleepAfter)) {
        ++sleepers_;
        generation_.wait(seen);
        --sleepers_;
      }
      seen = generation_;
      if (stopping_) return;
      Drain(worker);
    }
  }

  // The job is read only while holding one of its tasks, so a late worker cannot see a job that has ended.
  void Drain(int worker) {
    int64_t finished = 0;
    for (size_t distance = 0; distance < shares_.size(); ++distance) {
      Share& share = shares_[(worker + distance) % shares_.size()];
      for (; const std::optional<uint32_t> task = share.Take(distance == 0); ++finished) {
        try {
          call_(body_, *task, worker);
        } catch (...) {
          const std::lock_guard lock(failure_mutex_);
          failure_ = std::current_exception();
        }
      }
    }
    if (finished > 0) unfinished_.fetch_sub(finished, std::memory_order_release);
  }

  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  // What a worker needs to begin arrives in one cache line.
  alignas(64) std::atomic<uint32_t> generation_ = 0;
  std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  const void* body_ = nullptr;
  Call call_ = nullptr;

  alignas(64) std::atomic<int64_t> unfinished_ = 0;
};

ThreadPool::ThreadPool(int threads) : threads_(std::max(threads, 1)) {
  if (threads_ == 1) return;
  workers_ = std::make_unique<Workers>(threads_);
  workers_->Start();
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::Run(int64_t tasks, const void* body, Call call) {
  Ensure(tasks <= std::numeric_limits<uint32_t>::max(), "too many tasks: ", tasks);
  workers_->Run(tasks, body, call);
}

}  // namespace graphweld
