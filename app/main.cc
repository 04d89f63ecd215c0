#include <csignal>
#include <cstdio>
#include <exception>
#include <string_view>

#include "jobs/failure.h"
#include "parser.h"
#include "report/terminal.h"

namespace graphweld {
namespace {

int Main(int argc, char** argv) {
  // A closed pipe and a limit on file size become failed writes, which are reported like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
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

int main(int argc, char** argv) { return graphweld::Main(argc, argv); }
