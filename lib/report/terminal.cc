#include "report/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "report/transcript.h"
#include "support/error.h"
#include "support/json.h"

namespace graphweld {
namespace {

bool IsTerminal(FILE* stream) {
  const char* kind = std::getenv("TERM");
  return !Transcript::Current() && isatty(fileno(stream)) != 0 && !(kind && std::string_view(kind) == "dumb");
}

std::string StyledFor(FILE* stream, std::string_view text, Style style) {
  const char* no_color = std::getenv("NO_COLOR");
  if (style == Style::kPlain || (no_color && *no_color) || !IsTerminal(stream)) return Printable(text);
  constexpr std::string_view kCodes[] = {"", "1", "32", "33", "31"};
  return StrCat("\x1b[", kCodes[static_cast<int>(style)], "m", Printable(text), "\x1b[0m");
}

void WriteToStderr(const std::string& text) { std::fwrite(text.data(), 1, text.size(), stderr); }

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

size_t WidthOf(std::string_view text) { return std::ranges::count_if(text, StartsCharacter); }

// Keeps both ends: a message starts with the file and ends with the cause.
std::string Shortened(std::string_view text, size_t limit) {
  if (text.size() <= limit) return std::string(text);
  size_t head = limit / 2 - 2;
  size_t tail = text.size() - head;
  while (head > 0 && !StartsCharacter(text[head])) --head;
  while (tail < text.size() && !StartsCharacter(text[tail])) ++tail;
  return StrCat(text.substr(0, head), "...", text.substr(tail));
}

// The bytes of the character that `text` starts with if it must not be shown, or else 0: C1 controls, which
// terminals obey; separators and direction overrides, which reorder a line; U+FFFE and U+FFFF, which XML
// forbids.
size_t UnprintableLength(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kRanges[] = {{"\xC2\x80", "\xC2\x9F"},
                                                                       {"\xE2\x80\xA8", "\xE2\x80\xAE"},
                                                                       {"\xE2\x81\xA6", "\xE2\x81\xA9"},
                                                                       {"\xEF\xBF\xBE", "\xEF\xBF\xBF"}};
  for (const auto& [first, last] : kRanges) {
    const std::string_view start = text.substr(0, first.size());
    if (first <= start && start <= last) return start.size();
  }
  return 0;
}

std::string ThreeDigits(double value) {
  return FixedText(value, value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2);
}

std::string ScaledText(std::optional<double> amount, double base, std::span<const std::string_view> units) {
  if (!amount) return "-";
  size_t unit = 0;
  for (; *amount >= base && unit + 1 < units.size(); ++unit) *amount /= base;
  return StrCat(unit == 0 ? FixedText(amount, 0) : ThreeDigits(*amount), units[unit]);
}

void DrawProgress(std::string_view activity, int64_t done, int64_t total) {
  constexpr int64_t kBarWidth = 24;
  std::string line;
  if (total > 0) {
    const int64_t filled = std::clamp<int64_t>(done * kBarWidth / total, 0, kBarWidth);
    line = StrCat("[", std::string(filled, '='), std::string(kBarWidth - filled, ' '), "] ", done, "/", total,
                  " ");
  }
  line += Printable(activity);
  // A line that wraps cannot be wiped.
  winsize window{};
  const size_t columns =
      ioctl(fileno(stderr), TIOCGWINSZ, &window) == 0 && window.ws_col > 8 ? window.ws_col : 80;
  WriteToStderr(StrCat("\r", Shortened(line, columns - 1), "\x1b[K"));
}

}  // namespace

void Print(std::string_view text) {
  if (Transcript* transcript = Transcript::Current()) {
    transcript->output += text;
    return;
  }
  const bool written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size();
  if ((!written || std::fflush(stdout) != 0) && errno != EPIPE) {
    Fail(ErrorKind::kOutput, "cannot write to standard output: ", std::strerror(errno));
  }
}

void PrintNote(std::string_view text) {
  if (Transcript* transcript = Transcript::Current()) return transcript->notes.push_back(Printable(text));
  WriteToStderr(StrCat("graphweld: ", Printable(text), "\n"));
}

void PrintError(std::string_view message) {
  constexpr int kMaxLines = 4;
  constexpr size_t kMaxLineBytes = 600;
  std::string text;
  for (int line = 0; line < kMaxLines && !message.empty(); ++line) {
    const size_t end = std::min(message.find('\n'), message.size());
    text += Printable(Shortened(message.substr(0, end), kMaxLineBytes)) + "\n";
    message.remove_prefix(std::min(end + 1, message.size()));
  }
  if (Transcript* transcript = Transcript::Current()) {
    transcript->error += text;
    return;
  }
  WriteToStderr(StrCat("graphweld: ", StyledFor(stderr, "error:", Style::kBad), " ", text));
}

std::string Printable(std::string_view text) {
  std::string result(text);
  std::ranges::replace(result, '\n', ' ');
  std::ranges::replace_if(result, [](unsigned char byte) { return byte < 0x20 || byte == 0x7F; }, '?');
  if (std::ranges::none_of(result, [](unsigned char byte) { return byte > 0x7F; })) return result;
  const std::string valid = ValidUtf8(std::exchange(result, ""));
  for (std::string_view rest = valid; !rest.empty();) {
    const size_t length = UnprintableLength(rest);
    result += length ? '?' : rest.front();
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string Styled(std::string_view text, Style style) { return StyledFor(stdout, text, style); }

std::string FixedText(std::optional<double> value, int decimals) {
  if (!value) return "-";
  char digits[400];
  std::snprintf(digits, sizeof digits, "%.*f", decimals, *value);
  return digits;
}

std::string CountText(std::optional<double> count) {
  std::string text = FixedText(count, 0);
  const int first_digit = text.starts_with('-') ? 1 : 0;
  for (int at = static_cast<int>(text.size()) - 3; at > first_digit; at -= 3) text.insert(at, ",");
  return text;
}

std::string BytesText(std::optional<double> bytes) {
  constexpr std::string_view kUnits[] = {" B", " KiB", " MiB", " GiB", " TiB"};
  return ScaledText(bytes, 1024, kUnits);
}

std::string FlopsText(std::optional<double> flops) {
  constexpr std::string_view kUnits[] = {"", " k", " M", " G", " T", " P"};
  return ScaledText(flops, 1000, kUnits);
}

std::string MillisecondsText(std::optional<double> ms) {
  if (!ms) return "-";
  return (*ms < 0.01 ? FixedText(ms, 5) : *ms < 1 ? FixedText(ms, 3) : ThreeDigits(*ms)) + " ms";
}

std::string PercentText(std::optional<double> share) {
  return share ? FixedText(*share * 100, 1) + "%" : "-";
}

std::string RatioText(std::optional<double> ratio) { return ratio ? FixedText(ratio, 2) + "x" : "-"; }

std::string ErrorText(std::optional<double> error) {
  if (!error) return "-";
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.2g", *error);
  return digits;
}

Table::Table(std::vector<std::string> headings) {
  for (std::string& heading : headings) {
    right_aligned_.push_back(heading.starts_with('>'));
    if (right_aligned_.back()) heading.erase(0, 1);
  }
  AddRow(std::move(headings));
}

void Table::AddRow(std::vector<std::string> cells) {
  cells.resize(right_aligned_.size());
  rows_.push_back(std::move(cells));
}

std::string Table::Text() const {
  std::vector<size_t> widths(right_aligned_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], WidthOf(row[i]));
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - WidthOf(row[i]), ' ');
      line += (right_aligned_[i] ? padding + row[i] : row[i] + padding) + "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    if (!line.empty()) text += Styled(line, &row == &rows_.front() ? Style::kHeading : Style::kPlain) + "\n";
  }
  return text;
}

ProgressListener ProgressLine(bool quiet) {
  if (quiet || !IsTerminal(stderr)) return nullptr;
  return [visible = false](std::string_view activity, int64_t done, int64_t total) mutable {
    if (visible || !activity.empty()) DrawProgress(activity, done, total);
    visible = !activity.empty();
  };
}

}  // namespace graphweld
