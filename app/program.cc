#include "program.h"

#include <malloc.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <utility>

#include "jobs/failure.h"
#include "parser.h"
#include "report/terminal.h"
#include "support/mapping_guard.h"

namespace graphweld {

int RunCommandLine(std::vector<std::string> words) {
  try {
    return ParseCommandLine(std::move(words))();
  } catch (const std::exception& error) {
    const Failure failure = FailureOf(error);
    PrintError(failure.message);
    return failure.exit_status;
  }
}

void RunProgram(int argc, char** argv) {
  mallopt(M_MXFAST, 0);  // Merging the fast bins' blocks takes a tenth of the time on a large graph.
  // A closed pipe and a limit on file size become failed writes, which are reported like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  InstallMappingGuard();
  const int status = RunCommandLine({argv + 1, argv + argc});
  std::fflush(nullptr);
  std::quick_exit(status);  // Destroying ONNX's schemas takes as long as optimizing a small model.
}

}  // namespace graphweld
