// Lets a program that embeds the library stop a long job, as Python does on Ctrl-C.
#pragma once

#include <chrono>
#include <utility>

namespace graphweld {

// Not a std::exception, so that no handler takes it for a fault of the model and goes on.
struct Interrupted {};

// While this lives, work on its thread asks `should_stop` now and then, and throws Interrupted if it says so.
class Interruption {
 public:
  using Poll = bool (*)();

  explicit Interruption(Poll should_stop)  // Null for work that cannot be stopped.
      : should_stop_(should_stop), outer_(std::exchange(current_, should_stop ? this : nullptr)) {}
  Interruption(const Interruption&) = delete;
  ~Interruption() { current_ = outer_; }

  // For loops whose rounds may add up to seconds. It costs at most a reading of the clock.
  static void Check() {
    if (current_) current_->PollIfDue();
  }

 private:
  using Clock = std::chrono::steady_clock;
  // A poll may have to wait some milliseconds for Python's global lock.
  static constexpr std::chrono::milliseconds kPeriod{100};

  void PollIfDue() {
    if (Clock::now() < due_) return;
    if (should_stop_()) throw Interrupted();
    due_ = Clock::now() + kPeriod;
  }

  static inline thread_local Interruption* current_ = nullptr;
  Poll should_stop_;
  Interruption* outer_;
  Clock::time_point due_ = Clock::now() + kPeriod;
};

}  // namespace graphweld
