#include "support/text.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <numeric>
#include <utility>
#include <vector>

namespace graphweld {
namespace {

// Levenshtein distance, ignoring case.
// Nobody types a longer one, and the distance takes quadratic time.
constexpr size_t kLongestTypedName = 200;

size_t EditDistance(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (size_t i = 0; i < a.size(); ++i) {
    size_t diagonal = std::exchange(row[0], i + 1);
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (lower(a[i]) != lower(b[j]))});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

}  // namespace

TextPiece::TextPiece(char character) : digits_{character}, view_(digits_, 1) {}

TextPiece::TextPiece(double number) {
  view_ = {digits_, std::to_chars(digits_, std::end(digits_), number, std::chars_format::general, 6).ptr};
}

void TextPiece::SetSigned(int64_t number) {
  view_ = {digits_, std::to_chars(digits_, std::end(digits_), number).ptr};
}

void TextPiece::SetUnsigned(uint64_t number) {
  view_ = {digits_, std::to_chars(digits_, std::end(digits_), number).ptr};
}

std::string JoinPieces(std::initializer_list<std::string_view> pieces) {
  std::string text;
  for (std::string_view piece : pieces) text += piece;
  return text;
}

std::string Join(std::span<const std::string> parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text.append(i ? separator : "").append(parts[i]);
  return text;
}

std::string ListText(std::span<const int64_t> numbers) {
  std::string text = "[";
  for (size_t i = 0; i < numbers.size(); ++i) text += StrCat(i ? "," : "", numbers[i]);
  return text + "]";
}

std::string NearestName(std::string_view name, std::span<const std::string> candidates) {
  if (name.size() > kLongestTypedName) return "";
  std::string nearest;
  size_t best = std::max<size_t>(2, name.size() / 2) + 1;
  for (const std::string& candidate : candidates) {
    if (const size_t distance = EditDistance(name, candidate); distance < best) {
      best = distance;
      nearest = candidate;
    }
  }
  return nearest;
}

}  // namespace graphweld
