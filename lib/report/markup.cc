#include "report/markup.h"

#include "report/terminal.h"
#include "support/json.h"
#include "support/text.h"

namespace graphweld {

std::string XmlText(const std::string& text) {
  std::string escaped;
  for (const char character : Printable(ValidUtf8(text))) {
    const bool special = std::string_view("<>&\"'").find(character) != std::string_view::npos;
    escaped += special ? StrCat("&#", static_cast<int>(character), ";") : std::string(1, character);
  }
  return escaped;
}

std::string MarkdownCode(const std::string& text) {
  std::string fence = "`", content;
  while (text.find(fence) != std::string::npos) fence += '`';
  for (const char character : Printable(ValidUtf8(text))) {
    // Parsers disagree on a bar after a backslash, so that pair is kept apart.
    if (character == '|') content += content.ends_with('\\') ? " \\" : "\\";
    content += character;
  }
  const bool padded = fence.size() > 1 || content.empty();
  return StrCat(fence, padded ? " " : "", content, padded ? " " : "", fence);
}

}  // namespace graphweld
