// What a command would have printed, for a program that runs it in its own process.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace graphweld {

// While this lives, what its thread gives to the functions of report/terminal.h is kept here, without
// colours or progress.
class Transcript {
 public:
  Transcript() : outer_(std::exchange(current_, this)) {}
  Transcript(const Transcript&) = delete;
  ~Transcript() { current_ = outer_; }

  static Transcript* Current() { return current_; }

  std::string output, error;
  std::vector<std::string> notes;

 private:
  static inline thread_local Transcript* current_ = nullptr;
  Transcript* outer_;
};

}  // namespace graphweld
