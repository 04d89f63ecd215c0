// A string field that is empty in nearly every node or value, and then takes the room of one pointer.
#pragma once

#include <memory>
#include <string>
#include <utility>

namespace graphweld {

class RareString {
 public:
  RareString() = default;
  RareString(std::string text)
      : text_(text.empty() ? nullptr : std::make_unique<const std::string>(std::move(text))) {}
  RareString(const RareString& other) : RareString(other.str()) {}
  RareString(RareString&&) noexcept = default;
  RareString& operator=(RareString other) noexcept {
    text_ = std::move(other.text_);
    return *this;
  }
  ~RareString() = default;

  bool empty() const { return !text_; }
  void clear() { text_.reset(); }
  const std::string& str() const {
    static const std::string kEmpty;
    return text_ ? *text_ : kEmpty;
  }
  operator const std::string&() const { return str(); }
  friend bool operator==(const RareString& a, const RareString& b) { return a.str() == b.str(); }

 private:
  std::unique_ptr<const std::string> text_;
};

}  // namespace graphweld
