// The one exception type. Its kind is the exit status of the command that it ends.
#pragma once

#include <stdexcept>
#include <string>

#include "support/text.h"

namespace graphweld {

enum class ErrorKind {
  kUsage,        // Exit 2: the command line is wrong.
  kInput,        // Exit 3: a model, tensor or settings file cannot be used.
  kUnsupported,  // Exit 3: a valid model needs an operator or a type that has no kernel.
  kLimit,        // Exit 3: a size is past a stated limit or a memory budget.
  kOutput,       // Exit 4: a file cannot be written.
  kInternal,     // Exit 4: a broken invariant.
};

// The message is for the user: at most four lines with the file, the cause and what to do.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

[[noreturn]] void ThrowError(ErrorKind kind, std::initializer_list<std::string_view> pieces);

template <typename... Pieces>
[[noreturn]] void Fail(ErrorKind kind, const Pieces&... pieces) {
  ThrowError(kind, {TextPiece(pieces).view()...});
}

// A condition on the user's input. The pieces are turned into text only on failure.
template <typename... Pieces>
void Require(bool holds, const Pieces&... pieces) {
  if (!holds) [[unlikely]]
    Fail(ErrorKind::kInput, pieces...);
}

// An invariant of graphweld itself; checked in release builds too.
template <typename... Pieces>
void Ensure(bool holds, const Pieces&... pieces) {
  if (!holds) [[unlikely]]
    Fail(ErrorKind::kInternal, "internal error: ", pieces...);
}

}  // namespace graphweld
