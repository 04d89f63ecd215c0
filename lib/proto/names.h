// Keeping names distinct.
#pragma once

#include <memory_resource>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace graphweld {

// Gives out distinct names. Every wish is heard before a name is invented, so that an invented name never
// displaces a wished one.
class NameTable {
 public:
  // `name` holds the wish and must stay in place; after Settle, it holds the name. An empty wish gets a name
  // made from `fallback`, or stays empty if that is empty too.
  void Wish(std::string& name, std::string_view fallback = "");
  // Keeps `name` from later wishes, whether or not it is taken already.
  void Reserve(const std::string& name) { taken_.try_emplace(name, 0); }
  void Settle();

 private:
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<std::string, int> taken_{&memory_};  // With the last suffix that was tried on each.
  std::vector<std::string*> refused_;
};

}  // namespace graphweld
