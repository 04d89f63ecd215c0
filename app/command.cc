#include "command.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <utility>

#include "support/error.h"

namespace graphweld {
namespace {

// Reads a number from the front of `text` and leaves the rest.
std::optional<double> TakeMagnitude(std::string_view& text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || !std::isfinite(value) || value < 0) return std::nullopt;
  text.remove_prefix(end - text.data());
  return value;
}

}  // namespace

int64_t ParseInteger(std::string_view text, int64_t lowest, int64_t highest) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < lowest || value > highest) {
    const bool bounded = highest != std::numeric_limits<int64_t>::max();
    Fail(ErrorKind::kUsage, "'", text, "' is not a whole number from ", lowest,
         bounded ? StrCat(" to ", highest) : " up");
  }
  return value;
}

int64_t ParseByteSize(std::string_view text) {
  std::string_view rest = text;
  const std::optional<double> count = TakeMagnitude(rest);
  std::string unit(rest);
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::toupper(letter); });
  double scale = 1;
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    const bool matches = unit == prefix || unit == prefix + "B" || unit == prefix + "IB";
    if (count && matches && *count * scale < 0x1p62) return static_cast<int64_t>(*count * scale);
    scale *= 1024;
  }
  Fail(ErrorKind::kUsage, "'", text, "' is not a size such as 4096, 64KB or 1.5GB");
}

Flag& Flags::Custom(std::string names, std::string value_name, Flag::Arity arity, std::string help,
                    std::function<void(const std::string&)> take) {
  return flags_.emplace_back(
      Flag{std::move(names), std::move(value_name), std::move(help), arity, std::move(take), group_});
}

Flag& Flags::Positional(std::string name, std::string& value, std::string help) {
  Flag& flag = Text(std::move(name), "", value, std::move(help));
  flag.required = true;
  return flag;
}

Flag& Flags::Positional(std::string name, std::vector<std::string>& values, std::string help) {
  Flag& flag = Words(std::move(name), "", values, std::move(help));
  flag.required = true;
  return flag;
}

Flag& Flags::Switch(std::string names, bool& value, std::string help) {
  return Custom(std::move(names), "", Flag::Arity::kNone, std::move(help),
                [&value](const std::string&) { value = true; });
}

Flag& Flags::Text(std::string names, std::string value_name, std::string& value, std::string help) {
  return Custom(std::move(names), std::move(value_name), Flag::Arity::kOne, std::move(help),
                [&value](const std::string& text) {
                  if (text.empty()) Fail(ErrorKind::kUsage, "the value is empty");
                  value = text;
                });
}

Flag& Flags::List(std::string names, std::string value_name, std::vector<std::string>& values,
                  std::string help) {
  Flag& flag = Custom(std::move(names), std::move(value_name), Flag::Arity::kOne, std::move(help),
                      [&values](const std::string& text) {
                        for (size_t begin = 0; begin <= text.size();) {
                          const size_t end = std::min(text.find(',', begin), text.size());
                          if (end == begin) Fail(ErrorKind::kUsage, "'", text, "' has an empty item");
                          values.push_back(text.substr(begin, end - begin));
                          begin = end + 1;
                        }
                      });
  flag.repeatable = true;
  return flag;
}

Flag& Flags::Words(std::string names, std::string value_name, std::vector<std::string>& values,
                   std::string help) {
  return Custom(std::move(names), std::move(value_name), Flag::Arity::kOneOrMore, std::move(help),
                [&values](const std::string& text) { values.push_back(text); });
}

Flag& Flags::Integer(std::string names, int& value, int lowest, int highest, std::string help) {
  return Custom(std::move(names), "N", Flag::Arity::kOne, std::move(help),
                [&value, lowest, highest](const std::string& text) {
                  value = static_cast<int>(ParseInteger(text, lowest, highest));
                });
}

Flag& Flags::Number(std::string names, std::optional<double>& value, std::string help) {
  return Custom(std::move(names), "X", Flag::Arity::kOne, std::move(help), [&value](const std::string& text) {
    std::string_view rest = text;
    value = TakeMagnitude(rest);
    if (!value || !rest.empty()) Fail(ErrorKind::kUsage, "'", text, "' is not a number from 0 up");
  });
}

}  // namespace graphweld
