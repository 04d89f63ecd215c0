// What an exception means to the user.
#pragma once

#include <exception>
#include <string>

namespace graphweld {

struct Failure {
  int exit_status;
  std::string message;
};

Failure FailureOf(const std::exception& exception);

}  // namespace graphweld
