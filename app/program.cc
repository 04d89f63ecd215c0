#include "program.h"

#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "jobs/failure.h"
#include "parser.h"
#include "report/terminal.h"
#include "support/huge_pages.h"
#include "support/mapping_guard.h"

namespace graphweld {
namespace {

// A small job spends more time on page faults than on its graph, so the heap starts out large, on huge pages.
void TuneAllocator() {
  constexpr int kFirstHeapBytes = 32 << 20, kUsualPadding = 128 << 10;
  mallopt(M_MXFAST, 0);  // Merging the fast bins' blocks takes a tenth of the time on a large graph.
  // Setting the padding stops glibc from raising these two by itself. They are as high as it would go.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
  mallopt(M_TOP_PAD, kFirstHeapBytes);
  auto* const start = static_cast<char*>(sbrk(0));
  void* volatile const more_than_is_free = std::malloc(1 << 20);
  AdviseHugePages(start, static_cast<char*>(sbrk(0)) - start);
  std::free(more_than_is_free);
  mallopt(M_TOP_PAD, kUsualPadding);
}

}  // namespace

int StatusOf(const Action& action) {
  try {
    return action();
  } catch (const std::exception& error) {
    const Failure failure = FailureOf(error);
    PrintError(failure.message);
    return failure.exit_status;
  }
}

void RunProgram(int argc, char** argv) {
  TuneAllocator();
  // A closed pipe and a limit on file size become failed writes, which are reported like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  InstallMappingGuard();
  const int status = StatusOf([&] { return ParseCommandLine({argv + 1, argv + argc})(); });
  std::fflush(nullptr);
  std::quick_exit(status);  // Destroying ONNX's schemas takes as long as optimizing a small model.
}

}  // namespace graphweld
