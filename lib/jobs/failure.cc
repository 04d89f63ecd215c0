#include "jobs/failure.h"

#include <new>

#include "support/error.h"

namespace graphweld {

Failure FailureOf(const std::exception& exception) {
  if (dynamic_cast<const std::bad_alloc*>(&exception)) {
    return {3, "out of memory\nTry smaller test shapes, or a lower --memory-budget."};
  }
  const auto* error = dynamic_cast<const Error*>(&exception);
  if (!error) return {4, StrCat("internal error: ", exception.what())};
  switch (error->kind()) {
    case ErrorKind::kUsage:
      return {2, error->what()};
    case ErrorKind::kInput:
    case ErrorKind::kUnsupported:
    case ErrorKind::kLimit:
      return {3, error->what()};
    case ErrorKind::kOutput:
    case ErrorKind::kInternal:
      break;
  }
  return {4, error->what()};
}

}  // namespace graphweld
