// Hashes of what a result is made from.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace graphweld {

std::string HashOf(std::string_view bytes);
std::string HashOfFile(const std::string& path);  // The file does not become an input. Throws kInput.

// A model's file and then its data files. Throws kInput.
std::vector<std::string> FilesOfModel(const std::string& path);
std::string HashOfContents(const std::vector<std::string>& files);
// Of sizes and times. While it stays the same, the contents need not be read again.
std::string HashOfStamps(const std::vector<std::string>& files);

}  // namespace graphweld
