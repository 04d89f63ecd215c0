#include <csignal>
#include <cstdio>
#include <exception>
#include <new>
#include <string_view>

#include "parser.h"
#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

int ExitStatusOf(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kUsage:
      return 2;
    case ErrorKind::kInput:
    case ErrorKind::kUnsupported:
    case ErrorKind::kLimit:
      return 3;
    case ErrorKind::kOutput:
    case ErrorKind::kInternal:
      break;
  }
  return 4;
}

int Failure(ErrorKind kind, std::string_view message) {
  PrintError(message);
  return ExitStatusOf(kind);
}

int Main(int argc, char** argv) {
  // A closed pipe and a limit on file size become failed writes, which are reported like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return ParseCommandLine({argv + 1, argv + argc})();
  } catch (const Error& error) {
    return Failure(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return Failure(ErrorKind::kLimit, "out of memory\nTry smaller test shapes, or a lower --memory-budget.");
  } catch (const std::exception& error) {
    return Failure(ErrorKind::kInternal, StrCat("internal error: ", error.what()));
  }
}

}  // namespace
}  // namespace graphweld

int main(int argc, char** argv) { return graphweld::Main(argc, argv); }
