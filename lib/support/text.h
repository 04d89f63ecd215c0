// Building messages without the compile time of <format> or <sstream>.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace graphweld {

// One argument of StrCat: text, a character or a number.
class TextPiece {
 public:
  TextPiece(const char* text) : view_(text) {}
  TextPiece(const std::string& text) : view_(text) {}
  TextPiece(std::string_view text) : view_(text) {}
  TextPiece(char character);
  TextPiece(double number);  // Six significant digits.
  template <std::integral T>
  TextPiece(T number) {
    std::is_signed_v<T> ? SetSigned(number) : SetUnsigned(number);
  }
  TextPiece(const TextPiece&) = delete;

  std::string_view view() const { return view_; }

 private:
  void SetSigned(int64_t number);
  void SetUnsigned(uint64_t number);

  char digits_[24];
  std::string_view view_;
};

std::string JoinPieces(std::initializer_list<std::string_view> pieces);

template <typename... Pieces>
std::string StrCat(const Pieces&... pieces) {
  return JoinPieces({TextPiece(pieces).view()...});
}

std::string Join(std::span<const std::string> parts, std::string_view separator);

// "[1,3,224,224]"
std::string ListText(std::span<const int64_t> numbers);

// The candidate that `name` is most likely a misspelling of; empty when none is near.
std::string NearestName(std::string_view name, std::span<const std::string> candidates);

}  // namespace graphweld
