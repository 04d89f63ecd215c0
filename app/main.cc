#include <malloc.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <string_view>

#include "jobs/failure.h"
#include "parser.h"
#include "report/terminal.h"
#include "support/mapping_guard.h"

namespace graphweld {
namespace {

int Main(int argc, char** argv) {
  // A closed pipe and a limit on file size become failed writes, which are reported like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  InstallMappingGuard();
  try {
    return ParseCommandLine({argv + 1, argv + argc})();
  } catch (const std::exception& error) {
    const Failure failure = FailureOf(error);
    PrintError(failure.message);
    return failure.exit_status;
  }
}

}  // namespace
}  // namespace graphweld

int main(int argc, char** argv) {
  mallopt(M_MXFAST, 0);  // Merging the fast bins' blocks takes a tenth of the time on a large graph.
  const int status = graphweld::Main(argc, argv);
  std::fflush(nullptr);
  std::quick_exit(status);  // Destroying ONNX's schemas takes as long as optimizing a small model.
}
