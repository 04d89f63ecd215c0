// Users' text for documents, where it must stay text.
#pragma once

#include <string>

namespace graphweld {

// For XML and HTML, in content and in quoted attributes.
std::string XmlText(const std::string& text);

// A code span that is also safe in a table's cell.
std::string MarkdownCode(const std::string& text);

}  // namespace graphweld
