#include "jobs/batch/cache.h"

#include <xxhash.h>

#include <cstdio>
#include <filesystem>

#include "support/files.h"
#include "support/json.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

bool Holds(const fs::path& path, const std::string& hash) {
  return fs::exists(path) && HashOfFile(path) == hash;
}

void Copy(const fs::path& from, const fs::path& to) { WriteFile(to, MappedFile::Open(from)->text()); }

}  // namespace

std::string HashOf(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  char digits[33];
  std::snprintf(digits, sizeof digits, "%016lx%016lx", hash.high64, hash.low64);
  return digits;
}

std::string HashOfFile(const std::string& path) { return HashOf(MappedFile::Open(path)->text()); }

void ResultCache::Store(const std::string& key, const std::vector<std::string>& files,
                        const std::string& report) const {
  const fs::path folder = folder_;
  Json entry(Json::Kind::kObject), names(Json::Kind::kObject);
  for (const std::string& file : files) {
    const std::string hash = HashOfFile(file);
    if (!Holds(folder / hash, hash)) Copy(file, folder / hash);
    names.Add(ValidUtf8(fs::path(file).filename()), Json::OfString(hash));
  }
  entry.Add("files", std::move(names));
  entry.Add("report", Json::OfString(report));
  WriteFile(folder / (key + ".entry"), entry.Print());
}

std::optional<std::string> ResultCache::Restore(const std::string& key, const std::string& folder) const {
  std::vector<std::pair<fs::path, fs::path>> copies;
  std::string report;
  try {
    const auto entry = Json::Parse(ReadTextFile(fs::path(folder_) / (key + ".entry")));
    report = entry->At("report").String();
    for (const Json& file : entry->At("files").Members()) {
      const fs::path stored = fs::path(folder_) / file.String(),
                     target = folder / fs::path(file.key()).filename();
      if (Holds(target, file.String())) continue;
      if (!Holds(stored, file.String())) return std::nullopt;
      copies.emplace_back(stored, target);
    }
  } catch (const Error&) {
    return std::nullopt;
  }
  for (const auto& [stored, target] : copies) Copy(stored, target);
  return report;
}

}  // namespace graphweld
