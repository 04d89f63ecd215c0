#include "proto/names.h"

#include "support/text.h"

namespace graphweld {

void NameTable::Wish(std::string& name, std::string_view fallback) {
  if (name.empty() ? fallback.empty() : taken_.try_emplace(name, 0).second) return;
  if (name.empty()) name = fallback;
  refused_.push_back(&name);
}

void NameTable::Settle() {
  for (std::string* name : refused_) {
    const auto [entry, is_free] = taken_.try_emplace(*name, 0);
    if (is_free) continue;
    int& suffix = entry->second;
    const std::string base = *name;
    do {
      *name = StrCat(base, "_", ++suffix);
    } while (!taken_.try_emplace(*name, 0).second);
  }
  refused_.clear();
}

}  // namespace graphweld
