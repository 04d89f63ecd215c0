#include "support/mapping_guard.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <map>
#include <mutex>

namespace graphweld {
namespace {

// A signal handler may take this lock: the signal comes from reading a mapping, which no holder does.
class SpinLock {
 public:
  void lock() {
    while (held_.test_and_set(std::memory_order_acquire)) {
    }
  }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

struct GuardedMappings {
  struct Mapping {
    char* begin;
    FaultFlag faulted;
  };
  SpinLock lock;
  std::map<const char*, Mapping> by_end;
  struct sigaction earlier_action{};
  size_t page_bytes = sysconf(_SC_PAGESIZE);
};

// Never destroyed, since static objects may hold mappings.
GuardedMappings& Guarded() {
  static auto* const mappings = new GuardedMappings;
  return *mappings;
}

bool ReplaceByZeros(const char* address) {
  GuardedMappings& guarded = Guarded();
  const std::scoped_lock lock(guarded.lock);
  const auto found = guarded.by_end.upper_bound(address);
  if (found == guarded.by_end.end() || address < found->second.begin) return false;
  const auto& [end, mapping] = *found;
  mapping.faulted->store(true);
  char* page = mapping.begin + (address - mapping.begin) / guarded.page_bytes * guarded.page_bytes;
  return mmap(page, end - page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void OnBusError(int number, siginfo_t* info, void*) {
  const int earlier_errno = errno;
  if (info->si_code != BUS_ADRERR || !ReplaceByZeros(static_cast<const char*>(info->si_addr))) {
    sigaction(number, &Guarded().earlier_action, nullptr);
    raise(number);
  }
  errno = earlier_errno;
}

}  // namespace

void InstallMappingGuard() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &Guarded().earlier_action);
  });
}

FaultFlag GuardMapping(std::string_view mapping) {
  auto faulted = std::make_shared<std::atomic<bool>>(false);
  const std::scoped_lock lock(Guarded().lock);
  Guarded().by_end[mapping.end()] = {const_cast<char*>(mapping.begin()), faulted};
  return faulted;
}

void UnguardMapping(std::string_view mapping) {
  const std::scoped_lock lock(Guarded().lock);
  Guarded().by_end.erase(mapping.end());
}

}  // namespace graphweld
