// For the few sources that write JSON. Slow to compile: keep it out of headers.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace graphweld {

using Document = nlohmann::ordered_json;

template <typename T>
Document OrNull(const std::optional<T>& value) {
  return value ? Document(*value) : Document();
}

inline Document OrNull(const std::string& text) { return text.empty() ? Document() : Document(text); }

template <typename T, typename Convert>
Document ArrayOf(const std::vector<T>& items, const Convert& convert) {
  Document array = Document::array();
  for (const T& item : items) array.push_back(convert(item));
  return array;
}

// Names in a model may be any bytes.
inline std::string Dump(const Document& json) {
  return json.dump(2, ' ', false, Document::error_handler_t::replace) + "\n";
}

}  // namespace graphweld
