// Text for people. Results go to stdout; progress, notes and errors to stderr. Colour and progress bars
// appear only on a terminal, and colour not under NO_COLOR.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "report/progress.h"

namespace graphweld {

// To stdout. Throws kOutput, except when the reader has gone, as `head` does.
void Print(std::string_view text);
// One line to stderr.
void PrintNote(std::string_view text);
// To stderr, cut to four lines of a readable length.
void PrintError(std::string_view message);

// With control characters replaced, so that a name from a file cannot steer the terminal.
std::string Printable(std::string_view text);

enum class Style { kPlain, kHeading, kGood, kWarning, kBad };
// One printable line, coloured if stdout takes colour.
std::string Styled(std::string_view text, Style style);

// Each gives "-" for an unknown figure.
std::string FixedText(std::optional<double> value, int decimals);  // "12.50"
std::string CountText(std::optional<double> count);                // "1,234"
std::string BytesText(std::optional<double> bytes);                // "97.5 MiB"
std::string FlopsText(std::optional<double> flops);                // "8.18 G"
std::string MillisecondsText(std::optional<double> ms);            // "12.3 ms"
std::string PercentText(std::optional<double> share);              // 0.125 is "12.5%"
std::string RatioText(std::optional<double> ratio);                // "1.25x"
std::string ErrorText(std::optional<double> error);                // "3.1e-07"

class Table {
 public:
  // A heading that starts with '>' aligns its column to the right. With no text in any, none is shown.
  explicit Table(std::vector<std::string> headings);
  void AddRow(std::vector<std::string> cells);
  std::string Text() const;

 private:
  std::vector<std::vector<std::string>> rows_;  // The first holds the headings.
  std::vector<bool> right_aligned_;
};

// Shows progress on one line of stderr, with a bar when the total is known. Null if `quiet`, or if stderr is
// no terminal.
ProgressListener ProgressLine(bool quiet);

}  // namespace graphweld
