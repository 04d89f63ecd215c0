#include "rewrite/language/lexer.h"

#include <algorithm>

#include "support/error.h"

namespace graphweld {
namespace {

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsNameCharacter(char c) {
  return IsDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Takes letters too, so that "1x" is reported as a wrong number.
size_t NumberLength(std::string_view text) {
  size_t length = 1;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool exponent_sign = (c == '-' || c == '+') && (text[length - 1] == 'e' || text[length - 1] == 'E');
    if (!IsNameCharacter(c) && c != '.' && !exponent_sign) break;
  }
  return length;
}

size_t SymbolLength(std::string_view text) {
  for (std::string_view symbol : {"...", "==", "!=", "<=", ">=", "//"}) {
    if (text.starts_with(symbol)) return symbol.size();
  }
  return std::string_view("(){}[]<>,=|?~+-*/%.").find(text[0]) == std::string_view::npos ? 0 : 1;
}

Token ReadToken(std::string_view rest, SourcePosition position, const std::string& path) {
  using enum Token::Kind;
  if (IsDigit(rest[0]) || (rest[0] == '.' && rest.size() > 1 && IsDigit(rest[1]))) {
    return {kNumber, rest.substr(0, NumberLength(rest)), position};
  }
  if (IsNameCharacter(rest[0])) {
    return {kName, rest.substr(0, std::ranges::find_if_not(rest, IsNameCharacter) - rest.begin()), position};
  }
  if (rest[0] == '"') {
    const size_t close = rest.find('"', 1);
    if (close == std::string_view::npos) FailAt(path, position, "the string has no closing quote");
    return {kString, rest.substr(0, close + 1), position};
  }
  if (const size_t length = SymbolLength(rest)) return {kSymbol, rest.substr(0, length), position};
  const bool printable = rest[0] > ' ' && rest[0] <= '~';
  FailAt(path, position,
         printable ? StrCat("unexpected '", rest[0], "'")
                   : "unexpected character: only comments and strings may hold anything but ASCII");
}

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r") + 1);
}

}  // namespace

std::vector<Token> Tokenize(std::string_view text, const std::string& path) {
  std::vector<Token> tokens;
  std::string_view comment;
  SourcePosition position{0, 1};
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    position = {position.line + 1, static_cast<int>(line.size()) + 1};
    std::string_view rest = Trimmed(line);
    if (rest.starts_with('#')) {
      if (comment.empty()) comment = Trimmed(rest.substr(1));
      continue;
    }
    while (!rest.empty() && rest[0] != '#') {
      tokens.push_back(
          ReadToken(rest, {position.line, static_cast<int>(rest.data() - line.data()) + 1}, path));
      tokens.back().comment = comment;
      comment = {};
      rest = Trimmed(rest.substr(tokens.back().text.size()));
    }
    comment = {};
  }
  tokens.push_back({Token::Kind::kEnd, {}, position});
  return tokens;
}

std::string LocationText(const std::string& path, SourcePosition position) {
  return StrCat(path, ':', position.line, ':', position.column);
}

void FailAt(const std::string& path, SourcePosition position, const std::string& message) {
  Fail(ErrorKind::kInput, LocationText(path, position), ": ", message);
}

}  // namespace graphweld
