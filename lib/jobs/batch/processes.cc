#include "jobs/batch/processes.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>

#include "executor/timing.h"
#include "support/error.h"

namespace graphweld {
namespace {

struct Child {
  size_t task;
  int answer;  // A file in memory, which unlike a pipe never makes the child wait.
  double start_ms;
};

[[noreturn]] void RunChild(const ProcessLimits& limits, pid_t parent, int answer,
                           const std::function<std::string()>& task) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  if (limits.memory_bytes) {
    const rlimit limit{static_cast<rlim_t>(*limits.memory_bytes), static_cast<rlim_t>(*limits.memory_bytes)};
    setrlimit(RLIMIT_DATA, &limit);
  }
  if (limits.seconds > 0) {
    const auto microseconds = static_cast<int64_t>(std::clamp(*limits.seconds * 1e6, 1.0, 1e15));
    const itimerval timer{.it_value = {microseconds / 1'000'000, microseconds % 1'000'000}};
    std::signal(SIGALRM, SIG_DFL);
    setitimer(ITIMER_REAL, &timer, nullptr);
  }
  const std::string text = task();
  _exit(write(answer, text.data(), text.size()) == std::ssize(text) ? 0 : 1);
}

ProcessResult Collect(const Child& child, int status) {
  ProcessResult result{.seconds = (NowMs() - child.start_ms) / 1000};
  result.timed_out = WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM;
  result.answer.resize(lseek(child.answer, 0, SEEK_END));
  const bool whole =
      pread(child.answer, result.answer.data(), result.answer.size(), 0) == std::ssize(result.answer);
  close(child.answer);
  if (WIFSIGNALED(status)) {
    result.crash = strsignal(WTERMSIG(status));
  } else if (WEXITSTATUS(status) != 0 || !whole) {
    result.crash = "its answer was lost";
  }
  return result;
}

}  // namespace

FileLock::FileLock(const std::string& path)
    : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) Fail(ErrorKind::kOutput, path, ": ", std::strerror(errno));
}

FileLock::~FileLock() { close(descriptor_); }

void FileLock::Share() const { Wait(LOCK_SH); }
void FileLock::Own() const { Wait(LOCK_EX); }

void FileLock::Wait(int operation) const {
  itimerval stopped{}, left{};
  setitimer(ITIMER_REAL, &stopped, &left);
  flock(descriptor_, LOCK_UN);
  const int error = flock(descriptor_, operation) == 0 ? 0 : errno;
  setitimer(ITIMER_REAL, &left, nullptr);
  if (error)
    Fail(ErrorKind::kOutput, "the output folder's file system cannot lock files: ", std::strerror(error));
}

void RunInProcesses(size_t count, const ProcessLimits& limits, const std::function<std::string(size_t)>& task,
                    const std::function<void(size_t, const ProcessResult&)>& on_done) {
  std::signal(SIGCHLD, SIG_DFL);  // Where it is ignored, children leave no status.
  const pid_t parent = getpid();
  std::map<pid_t, Child> children;
  for (size_t next = 0; next < count || !children.empty();) {
    if (next < count && std::ssize(children) < limits.jobs) {
      const int answer = memfd_create("answer", MFD_CLOEXEC);
      const pid_t pid = answer < 0 ? -1 : fork();
      if (pid < 0)
        Fail(ErrorKind::kInternal, "cannot start a process: ", std::strerror(errno), "\nLower --jobs.");
      if (pid == 0) RunChild(limits, parent, answer, [&] { return task(next); });
      children[pid] = {next++, answer, NowMs()};
      continue;
    }
    int status = 0;
    if (const auto ended = children.extract(wait(&status)))
      on_done(ended.mapped().task, Collect(ended.mapped(), status));
  }
}

}  // namespace graphweld
