// Splits the text of a rule file into tokens.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rewrite/language/rule.h"

namespace graphweld {

struct Token {
  enum class Kind { kName, kNumber, kString, kSymbol, kEnd };

  Kind kind = Kind::kEnd;
  std::string_view text;  // A string keeps its quotes.
  SourcePosition position;
  std::string_view comment;  // The first line of the block of comments directly above it.
};

// The last token is kEnd. Throws kInput.
std::vector<Token> Tokenize(std::string_view text, const std::string& path);

std::string LocationText(const std::string& path, SourcePosition position);
// Throws kInput with "path:line:column: message".
[[noreturn]] void FailAt(const std::string& path, SourcePosition position, const std::string& message);

}  // namespace graphweld
