#include "jobs/batch/cache.h"

#include <algorithm>
#include <filesystem>
#include <vector>

#include "formats/model_file.h"
#include "jobs/batch/digest.h"
#include "support/json.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

struct CacheEntry {
  std::vector<std::string> hashes;  // Of the model's file, and of its data file if it has one.
  std::string report;

  // With the key, so that an entry under another's name is damaged too.
  std::string Checksum(const std::string& key) const {
    return HashOf(StrCat(key, Join(hashes, " "), report));
  }
};

// Null unless there is a regular file that can be read.
std::shared_ptr<const MappedFile> PeekIfRegular(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return nullptr;
  try {
    return MappedFile::Peek(path);
  } catch (const Error&) {
    return nullptr;
  }
}

std::shared_ptr<const MappedFile> PeekIfHolds(const fs::path& path, const std::string& hash) {
  const auto file = PeekIfRegular(path);
  return file && HashOf(file->text()) == hash ? file : nullptr;
}

std::optional<CacheEntry> ReadCacheEntry(const fs::path& path, const std::string& key) {
  const auto file = PeekIfRegular(path);
  if (!file) return std::nullopt;
  try {
    const auto json = Json::Parse(file->text());
    CacheEntry entry{.report = json->At("report").String()};
    for (const Json& hash : json->At("files").Items()) entry.hashes.push_back(hash.String());
    if (entry.hashes.empty() || json->At("checksum").String() != entry.Checksum(key)) return std::nullopt;
    return entry;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// The size of the model at `output` with its data, if they are the entry's.
std::optional<int64_t> SizeIfInPlace(const CacheEntry& entry, const std::string& output) {
  const auto model = PeekIfHolds(output, entry.hashes[0]);
  if (!model) return std::nullopt;
  if (entry.hashes.size() == 1) return model->stamp().size;
  try {
    const auto data = PeekIfHolds(DataFilesOf(output).at(0), entry.hashes[1]);
    return data ? std::optional(model->stamp().size + data->stamp().size) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A link or a pipe in the place of a cache's file is damage, and must not be written through.
void StageCacheFile(FileTransaction& files, const fs::path& path, std::string_view content) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) fs::remove(path, ignored);
  files.Write(path, content);
}

}  // namespace

void ResultCache::Store(FileTransaction& files, const std::string& key, const std::string& output,
                        const std::string& report) const {
  const fs::path folder = folder_;
  CacheEntry entry{.report = report};
  Json json(Json::Kind::kObject), hashes(Json::Kind::kArray);
  for (StagedFile* staged : files.FilesFor(output)) {
    if (staged->destination().is_stream) return;
    const auto content = staged->ReadBack();
    const std::string& hash = entry.hashes.emplace_back(HashOf(content->text()));
    if (!PeekIfHolds(folder / hash, hash)) StageCacheFile(files, folder / hash, content->text());
    hashes.Add(Json::OfString(hash));
  }
  json.Add("checksum", Json::OfString(entry.Checksum(key)));
  json.Add("files", std::move(hashes));
  json.Add("report", Json::OfString(report));
  StageCacheFile(files, folder / (key + ".entry"), json.Print());
}

std::optional<ResultCache::Restored> ResultCache::Restore(FileTransaction& files, const std::string& key,
                                                          const std::string& output) const {
  const fs::path folder = folder_;
  const std::optional<CacheEntry> entry = ReadCacheEntry(folder / (key + ".entry"), key);
  if (!entry) return std::nullopt;
  if (const auto size = SizeIfInPlace(*entry, output)) return Restored{entry->report, *size};
  std::vector<std::shared_ptr<const MappedFile>> stored;
  for (const std::string& hash : entry->hashes) {
    if (!stored.emplace_back(PeekIfHolds(folder / hash, hash))) return std::nullopt;
  }
  const int64_t size = StageCopy(files, stored[0], stored.size() > 1 ? stored[1].get() : nullptr, output);
  // Another batch may replace these files at any time, with the same bytes, so their stamps say nothing.
  for (size_t i = 0; i < stored.size(); ++i) {
    Require(HashOf(stored[i]->text()) == entry->hashes[i], folder_,
            ": the cache changed while it was read\nTry again.");
  }
  return Restored{entry->report, size};
}

}  // namespace graphweld
