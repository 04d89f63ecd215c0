// How a job says what it is doing. Whoever called the job decides whether that is shown.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#include "support/interruption.h"

namespace graphweld {

// `total` is 0 when it is unknown. An empty activity means that there is nothing to show any more.
using ProgressListener = std::function<void(std::string_view activity, int64_t done, int64_t total)>;

class Progress {
 public:
  explicit Progress(ProgressListener listener) : listener_(std::move(listener)) {}  // It may be null.
  Progress(const Progress&) = delete;
  ~Progress() { Clear(); }

  // Also a place where the job can be interrupted.
  void Show(std::string_view activity, int64_t done = 0, int64_t total = 0) {
    Interruption::Check();
    if (listener_) listener_(activity, done, total);
  }
  // Before anything else is printed.
  void Clear() {
    if (listener_) listener_("", 0, 0);
  }

 private:
  ProgressListener listener_;
};

}  // namespace graphweld
