#include "support/rename_journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "support/error.h"
#include "support/staged_file.h"

namespace graphweld {
namespace {

// A lock file works between the machines that share a folder, which a lock on the folder itself does not. Its
// holder removes it, so a waiter may find that it has locked a file that is gone, and starts again. Returns
// -1 if the file cannot be made; the renames in that folder then fail with the cause.
int TakeLockFile(const std::string& path) {
  while (true) {
    int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0) {
      fchmod(descriptor, 0666);  // Whatever the umask, other users of the folder must be able to wait on it.
    } else if (errno == EEXIST) {
      descriptor = open(path.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
      if (descriptor < 0 && errno == ENOENT) continue;
    }
    if (descriptor < 0) return -1;
    // A file system without locks can still serve one job at a time.
    if (TEMP_FAILURE_RETRY(flock(descriptor, LOCK_EX)) != 0) return descriptor;
    struct stat held{};
    const std::optional<FileStamp> named = FileStamp::Of(path);
    if (fstat(descriptor, &held) == 0 && named && named->inode == held.st_ino) return descriptor;
    close(descriptor);
  }
}

void RequireNoFolder(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_directory(std::filesystem::symlink_status(path, ignored)))
    Fail(ErrorKind::kOutput, path, ": cannot write: this is a folder");
}

}  // namespace

RenameJournal::RenameJournal(const std::set<std::string>& folders) {
  // Every journal locks in the set's order, so none can wait for another in a circle.
  for (const std::string& folder : folders) {
    const std::string path = folder + "/.graphweld-commit.lock";
    if (const int descriptor = TakeLockFile(path); descriptor >= 0) locks_.push_back({path, descriptor});
  }
  sigset_t held;
  sigemptyset(&held);
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGALRM}) sigaddset(&held, number);
  pthread_sigmask(SIG_BLOCK, &held, &earlier_signals_);
}

RenameJournal::~RenameJournal() {
  for (; !steps_.empty(); steps_.pop_back()) {
    const auto& [path, backup] = steps_.back();
    if (backup.empty()) {
      if (!kept_) unlink(path.c_str());
    } else if (kept_ || rename(backup.c_str(), path.c_str()) == 0) {
      unlink(backup.c_str());  // A rename between two names of one file leaves both.
    } else {
      break;  // Undoing the steps before this one would give a mixture that there never was.
    }
  }
  for (const auto& [path, descriptor] : locks_) {
    unlink(path.c_str());
    close(descriptor);
  }
  pthread_sigmask(SIG_SETMASK, &earlier_signals_, nullptr);
}

void RenameJournal::Rename(const std::string& from, const std::string& to) {
  const bool replaces = NameIsTaken(to);
  if (replaces) {
    const std::string backup = TemporaryBeside(to);
    link(to.c_str(), backup.c_str()) == 0 ? steps_.push_back({to, backup}) : Remove(to);
  }
  RequireWritten(rename(from.c_str(), to.c_str()) == 0, to);
  if (!replaces) steps_.push_back({to});
}

bool RenameJournal::Link(const std::string& from, const std::string& to) {
  if (link(from.c_str(), to.c_str()) != 0) return false;
  steps_.push_back({to});
  return true;
}

void RenameJournal::Remove(const std::string& path) {
  if (!NameIsTaken(path)) return;
  RequireNoFolder(path);
  const std::string backup = TemporaryBeside(path);
  RequireWritten(rename(path.c_str(), backup.c_str()) == 0, path);
  steps_.push_back({path, backup});
}

}  // namespace graphweld
