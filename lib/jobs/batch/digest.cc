#include "jobs/batch/digest.h"

#include <xxhash.h>

#include <cstdio>

#include "formats/model_file.h"
#include "support/files.h"

namespace graphweld {

std::string HashOf(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  char digits[33];
  std::snprintf(digits, sizeof digits, "%016lx%016lx", hash.high64, hash.low64);
  return digits;
}

std::string HashOfFile(const std::string& path) { return HashOf(MappedFile::Peek(path)->text()); }

std::vector<std::string> FilesOfModel(const std::string& path) {
  std::vector<std::string> files = DataFilesOf(path);
  files.insert(files.begin(), path);
  return files;
}

std::string HashOfContents(const std::vector<std::string>& files) {
  std::string hashes;
  for (const std::string& file : files) hashes += HashOfFile(file);
  return HashOf(hashes);
}

std::string HashOfStamps(const std::vector<std::string>& files) {
  std::string stamps;
  for (const std::string& file : files) {
    const FileStamp stamp = FileStamp::Of(file).value_or(FileStamp());
    stamps += StrCat(stamp.inode, " ", stamp.size, " ", stamp.modified_ns, " ", stamp.changed_ns, "\n");
  }
  return HashOf(stamps);
}

}  // namespace graphweld
