// Reading a mapped file past its end, after another process has cut it, raises SIGBUS. So does a read error.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>

namespace graphweld {

// Installs the only signal handler that the library has; a program calls this once. From then on the lost
// part of a guarded mapping reads as zeros, and its flag is raised. Any other SIGBUS goes to the earlier
// handler.
void InstallMappingGuard();

using FaultFlag = std::shared_ptr<std::atomic<bool>>;

FaultFlag GuardMapping(std::string_view mapping);
void UnguardMapping(std::string_view mapping);  // Before it is unmapped.

}  // namespace graphweld
