#include "support/resources.h"

#include <uv.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace graphweld {
namespace {

// A control group's limit binds all groups below it, and libuv reads only the process's own. Slurm and
// systemd's slices put the limit on an enclosing one.
uint64_t LeastLimitOfEnclosingGroups() {
  uint64_t least = UINT64_MAX;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    std::filesystem::path group = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (const auto& name : std::filesystem::path(line.substr(line.find(":/") + 1))) {
      group /= name.relative_path();
      std::ifstream file(group / (unified ? "memory.max" : "memory.limit_in_bytes"));
      if (uint64_t limit = 0; file >> limit) least = std::min(least, limit);
    }
  }
  return least;
}

}  // namespace

int UsableCores() { return static_cast<int>(uv_available_parallelism()); }

int64_t UsableMemoryBytes() {
  const uint64_t constrained = uv_get_constrained_memory();  // 0 when there is no limit.
  return static_cast<int64_t>(std::min(
      {uv_get_total_memory(), constrained ? constrained : UINT64_MAX, LeastLimitOfEnclosingGroups()}));
}

}  // namespace graphweld
