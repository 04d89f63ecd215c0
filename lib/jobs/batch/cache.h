// Results by the content that they were made from. Every file appears whole or not at all and is named by a
// hash, so any number of batches can share a cache, and a killed one leaves it usable.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace graphweld {

std::string HashOf(std::string_view bytes);
std::string HashOfFile(const std::string& path);

class ResultCache {
 public:
  explicit ResultCache(std::string folder) : folder_(std::move(folder)) {}

  // The files lie in one folder. Throws kOutput.
  void Store(const std::string& key, const std::vector<std::string>& files, const std::string& report) const;

  // Puts the files into `folder` and returns the report; nothing when the entry is missing or damaged.
  std::optional<std::string> Restore(const std::string& key, const std::string& folder) const;

 private:
  std::string folder_;
};

}  // namespace graphweld
