// JSON that people write: read strictly, with errors that give the line or the path.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/text.h"

namespace graphweld {

// Members keep their order, and numbers their digits. The checked accessors throw kInput with the path.
class Json {
 public:
  enum class Kind : char { kNull, kBool, kNumber, kString, kArray, kObject };

  // `text` is a string's content, or a number, "true" or "false" as it is written.
  explicit Json(Kind kind = Kind::kNull, std::string text = "") : kind_(kind), text_(std::move(text)) {}
  static Json OfString(std::string text) { return Json(Kind::kString, std::move(text)); }
  static Json OfInteger(int64_t number) { return Json(Kind::kNumber, StrCat(number)); }
  Json& Add(Json item) { return items_.emplace_back(std::move(item)); }
  Json& Add(std::string key, Json member);

  // Refuses a repeated key. Throws kInput, with the line or the path.
  static std::unique_ptr<const Json> Parse(std::string_view text);
  // Each object in a list has a line of its own, which suits diffs.
  std::string Print() const;

  bool Is(Kind kind) const { return kind_ == kind; }
  bool IsInteger() const { return Is(Kind::kNumber) && text_.find_first_of(".eE") == std::string::npos; }
  const std::string& key() const { return key_; }
  const std::string& text() const { return text_; }
  const Json* Find(std::string_view key) const;

  const std::string& String() const;
  bool Bool() const;
  int64_t Integer() const;
  double Number() const;
  std::span<const Json> Items() const;
  std::span<const Json> Members() const;
  const Json& At(std::string_view key) const;
  // Refuses a document whose member `key` is no version from 1 to `newest`.
  void RequireVersion(std::string_view key, int newest) const;
  // Names a key that is none of these, with the one that it resembles.
  void AllowOnly(std::span<const std::string> keys) const;
  [[noreturn]] void Reject(std::string_view cause) const;
  // "expected WANTED, found ..."
  [[noreturn]] void Expect(std::string_view wanted) const;

 private:
  std::string Path() const;
  void Adopt();
  bool SpansLines() const;
  void PrintTo(std::string& out, size_t indent) const;

  Kind kind_;
  std::string text_, key_;
  std::vector<Json> items_;
  const Json* parent_ = nullptr;  // Set by Parse.
};

// With U+FFFD for each byte that is no UTF-8. Names in a model may be any bytes.
std::string ValidUtf8(const std::string& text);

}  // namespace graphweld
