// What a command is. Each lives in its own file, and app/commands.cc lists them. Flags are plain data, from
// which the parser, the help, the suggestions and the completion script are all made.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace graphweld {

inline constexpr int kExitDone = 0;
inline constexpr int kExitCheckFailed = 1;  // Other statuses come from the kind of the Error that is thrown.

struct Flag {
  enum class Arity { kNone, kOne, kOptional, kOneOrMore, kAny };

  std::string names;  // "-o,--output"; without dashes, a positional argument.
  std::string value_name;
  std::string help;  // Without any, the flag is not listed.
  Arity arity = Arity::kOne;
  // Called for each value; with "" where the flag stands alone. Throws kUsage.
  std::function<void(const std::string&)> take;
  std::string group;
  bool required = false;
  bool repeatable = false;
  // Words after the first value that satisfy this are further values.
  bool (*continues)(std::string_view word) = nullptr;
};

// A command's flags. The variables must outlive the command's action. Each returned reference is valid until
// the next flag is added.
class Flags {
 public:
  void Group(std::string title) { group_ = std::move(title); }  // The heading of the flags that follow.

  Flag& Positional(std::string name, std::string& value, std::string help);  // Required.
  Flag& Positional(std::string name, std::vector<std::string>& values, std::string help);
  Flag& Switch(std::string names, bool& value, std::string help);
  Flag& Text(std::string names, std::string value_name, std::string& value, std::string help);
  // Repeatable; each value is split at commas.
  Flag& List(std::string names, std::string value_name, std::vector<std::string>& values, std::string help);
  // One or more words, taken as they are.
  Flag& Words(std::string names, std::string value_name, std::vector<std::string>& values, std::string help);
  Flag& Integer(std::string names, int& value, int lowest, int highest, std::string help);
  Flag& Number(std::string names, std::optional<double>& value, std::string help);  // Finite, not negative.
  Flag& Custom(std::string names, std::string value_name, Flag::Arity arity, std::string help,
               std::function<void(const std::string&)> take);

  const std::vector<Flag>& all() const { return flags_; }

 private:
  std::vector<Flag> flags_;
  std::string group_ = "Options";
};

// These throw kUsage.
int64_t ParseInteger(std::string_view text, int64_t lowest,
                     int64_t highest = std::numeric_limits<int64_t>::max());
int64_t ParseByteSize(std::string_view text);  // "4096", "1.5MB", "2GiB"; a kilobyte is 1024 bytes.

// Runs once the flags are parsed, and returns the exit status.
using Action = std::function<int()>;

struct Command {
  std::string_view name;
  std::string_view summary;
  std::string_view examples;  // Command lines, one a line.
  Action (*define)(Flags&);   // Adds the flags, bound to settings that the action owns.
};

std::span<const Command> AllCommands();  // The first is the default.

}  // namespace graphweld
