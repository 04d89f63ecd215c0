#include "support/json.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <unordered_set>
#include <utility>

#include "support/error.h"

namespace graphweld {
namespace {

constexpr size_t kMaxDepth = 512;
constexpr size_t kMaxCauseLength = 160;

// The events of nlohmann's parser, whose own tree would drop repeated keys and the digits of numbers.
class TreeBuilder {
 public:
  TreeBuilder(Json& root, std::string_view text) : root_(root), text_(text) {}

  bool null() { return Put(Json()); }
  bool boolean(bool value) { return Put(Json(Json::Kind::kBool, value ? "true" : "false")); }
  // Only a number with a minus sign comes here.
  bool number_integer(int64_t value) { return Put(Json(Json::Kind::kNumber, value ? StrCat(value) : "-0")); }
  bool number_unsigned(uint64_t value) { return Put(Json(Json::Kind::kNumber, StrCat(value))); }
  bool number_float(double, const std::string& digits) { return Put(Json(Json::Kind::kNumber, digits)); }
  bool string(std::string& text) { return Put(Json::OfString(std::move(text))); }
  static bool binary(nlohmann::json::binary_t&) { return false; }
  bool key(std::string& key) { return key_ = std::move(key), true; }
  bool start_object(size_t) { return Open(Json::Kind::kObject); }
  bool start_array(size_t) { return Open(Json::Kind::kArray); }
  bool end_object() { return open_.pop_back(), true; }
  bool end_array() { return open_.pop_back(), true; }

  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception& error) const {
    const std::string_view before = text_.substr(0, position), what = error.what();
    const size_t line = std::ranges::count(before, '\n') + 1,
                 column = before.size() - (before.rfind('\n') + 1);
    const size_t dash = what.find(" - ");
    const std::string_view cause =
        what.substr(dash == std::string_view::npos ? what.find(']') + 2 : dash + 3);
    // Python writes these bare, though JSON has no such numbers.
    const std::string_view rest = text_.substr(std::min(position - 1, text_.size()));
    if (rest.starts_with("NaN") || rest.starts_with("Infinity")) {
      Fail(ErrorKind::kInput, "line ", line, ", column ", column,
           ": JSON has no bare NaN or Infinity\nPut it in quotes.");
    }
    Fail(ErrorKind::kInput, "line ", line, ", column ", column, ": ", cause.substr(0, kMaxCauseLength));
  }

 private:
  Json& Place(Json value) {
    if (open_.empty()) return root_ = std::move(value);
    return open_.back()->Add(std::exchange(key_, {}), std::move(value));
  }
  bool Put(Json value) { return Place(std::move(value)), true; }
  bool Open(Json::Kind kind) {
    if (open_.size() == kMaxDepth) Fail(ErrorKind::kLimit, "brackets nest more than ", kMaxDepth, " deep");
    open_.push_back(&Place(Json(kind)));
    return true;
  }

  Json& root_;
  std::string_view text_;
  std::vector<Json*> open_;
  std::string key_;
};

std::string Quoted(const std::string& text) { return nlohmann::json(text).dump(); }

}  // namespace

Json& Json::Add(std::string key, Json member) {
  member.key_ = std::move(key);
  return Add(std::move(member));
}

std::unique_ptr<const Json> Json::Parse(std::string_view text) {
  auto root = std::make_unique<Json>();
  TreeBuilder builder(*root, text);
  nlohmann::json::sax_parse(text, &builder);
  root->Adopt();
  return root;
}

void Json::Adopt() {
  std::unordered_set<std::string_view> keys;
  for (Json& item : items_) {
    item.parent_ = this;
    if (Is(Kind::kObject) && !keys.insert(item.key_).second)
      Reject("the key " + Quoted(item.key_) + " appears twice");
    item.Adopt();
  }
}

std::string Json::Path() const {
  if (!parent_) return "";
  const std::string outer = parent_->Path();
  if (parent_->Is(Kind::kArray)) return StrCat(outer, "[", this - parent_->items_.data(), "]");
  return outer.empty() ? key_ : StrCat(outer, ".", key_);
}

void Json::Reject(std::string_view cause) const {
  Fail(ErrorKind::kInput, Path(), parent_ ? ": " : "", cause);
}

void Json::Expect(std::string_view wanted) const {
  const std::string found = Is(Kind::kArray) ? "a list" : Is(Kind::kObject) ? "an object" : Print();
  Reject(StrCat("expected ", wanted, ", found ", found.substr(0, kMaxCauseLength)));
}

const Json* Json::Find(std::string_view key) const {
  const auto found = std::ranges::find(items_, key, &Json::key_);
  return found == items_.end() ? nullptr : &*found;
}

const std::string& Json::String() const {
  if (!Is(Kind::kString)) Expect("a string");
  return text_;
}

bool Json::Bool() const {
  if (!Is(Kind::kBool)) Expect("true or false");
  return text_ == "true";
}

int64_t Json::Integer() const {
  int64_t number = 0;
  // As in JSON Schema, 2.0 is an integer.
  const size_t end = text_.find_first_of(".eE");
  if (!Is(Kind::kNumber) ||
      (!IsInteger() && (text_[end] != '.' || text_.find_first_not_of('0', end + 1) != std::string::npos)))
    Expect("an integer");
  if (std::from_chars(text_.data(), text_.data() + text_.size(), number).ec != std::errc()) {
    Expect("an integer that fits 64 bits");
  }
  return number;
}

double Json::Number() const {
  double number = 0;
  if (!Is(Kind::kNumber) ||
      std::from_chars(text_.data(), text_.data() + text_.size(), number).ec != std::errc()) {
    Expect("a number");
  }
  return number;
}

void Json::RequireVersion(std::string_view key, int newest) const {
  const Json& version = At(key);
  if (version.Integer() < 1) version.Expect("a version from 1 up");
  if (version.Integer() > newest) {
    version.Reject(StrCat("this file is from a newer graphweld; this one reads versions up to ", newest));
  }
}

std::span<const Json> Json::Items() const {
  if (!Is(Kind::kArray)) Expect("a list");
  return items_;
}

std::span<const Json> Json::Members() const {
  if (!Is(Kind::kObject)) Expect("an object");
  return items_;
}

const Json& Json::At(std::string_view key) const {
  Members();
  const Json* member = Find(key);
  if (!member) Reject(StrCat("the key \"", key, "\" is missing"));
  return *member;
}

void Json::AllowOnly(std::span<const std::string> keys) const {
  for (const Json& member : Members()) {
    if (std::ranges::count(keys, member.key_)) continue;
    const std::string nearest = NearestName(member.key_, keys);
    Reject(StrCat("unknown key ", Quoted(member.key_), "\n",
                  nearest.empty() ? "The keys here are " + Join(keys, ", ") + "."
                                  : "Did you mean " + Quoted(nearest) + "?"));
  }
}

bool Json::SpansLines() const {
  if (Is(Kind::kArray)) return !items_.empty() && items_[0].Is(Kind::kObject);
  return std::ranges::any_of(items_, &Json::SpansLines);
}

void Json::PrintTo(std::string& out, size_t indent) const {
  if (!Is(Kind::kArray) && !Is(Kind::kObject)) {
    out += Is(Kind::kString) ? Quoted(text_) : Is(Kind::kNull) ? "null" : text_;
    return;
  }
  const bool spans_lines = SpansLines();
  out += Is(Kind::kArray) ? '[' : '{';
  for (const Json& item : items_) {
    if (&item != items_.data()) out += spans_lines ? "," : ", ";
    if (spans_lines) out.append("\n").append(indent + 2, ' ');
    if (Is(Kind::kObject)) out += Quoted(item.key_) + ": ";
    item.PrintTo(out, indent + 2);
  }
  if (spans_lines) out.append("\n").append(indent, ' ');
  out += Is(Kind::kArray) ? ']' : '}';
}

std::string Json::Print() const {
  std::string out;
  PrintTo(out, 0);
  return out;
}

std::string ValidUtf8(const std::string& text) {
  return nlohmann::json::parse(
      nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

}  // namespace graphweld
