// Runs tasks in processes of their own, so that a crash or a limit ends only one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace graphweld {

// An advisory lock that ends with its process. Throws kOutput when the file cannot be made.
class FileLock {
 public:
  explicit FileLock(const std::string& path);
  FileLock(const FileLock&) = delete;
  ~FileLock();

  // Each waits, and gives up what was held before. Waiting does not count against the process's time limit.
  void Share() const;
  void Own() const;

 private:
  void Wait(int operation) const;

  int descriptor_;
};

struct ProcessLimits {
  int jobs = 1;
  std::optional<double> seconds;
  std::optional<int64_t> memory_bytes;  // Of the heap and stacks; mapped input files do not count.
};

struct ProcessResult {
  std::string answer;
  bool timed_out = false;
  std::string crash;  // "Segmentation fault"; empty when the task returned.
  double seconds = 0;
};

// `task` runs in a fork, which ends if this process does. `on_done` runs here.
void RunInProcesses(size_t count, const ProcessLimits& limits, const std::function<std::string(size_t)>& task,
                    const std::function<void(size_t, const ProcessResult&)>& on_done);

}  // namespace graphweld
