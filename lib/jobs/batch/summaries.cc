#include "jobs/batch/summaries.h"

#include <algorithm>
#include <utility>

#include "jobs/batch/digest.h"
#include "jobs/batch/processes.h"
#include "support/file_transaction.h"
#include "support/json.h"

namespace graphweld {
namespace {

std::optional<BatchSummary> PeekSummary(const std::string& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return std::nullopt;
  try {
    return ParseSummary(std::string(Utf8Text(MappedFile::Peek(path)->text())));
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A failure that is out of date lets nothing pass, so only results are checked.
bool StandsFor(const BatchEntry& entry, const BatchModel& model) {
  if (entry.model != ValidUtf8(model.name)) return false;
  if (!entry.done()) return true;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(model.path, ignored)) return false;
  try {
    const std::vector<std::string> files = FilesOfModel(model.path);
    return entry.source_stamp == HashOfStamps(files) || entry.source_hash == HashOfContents(files);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

SummaryFiles::SummaryFiles(std::filesystem::path folder, const std::vector<BatchModel>& models,
                           int shard_count, std::string options,
                           std::function<void(std::string_view)> on_note)
    : folder_(std::move(folder)),
      models_(models),
      shard_count_(shard_count),
      options_(std::move(options)),
      on_note_(std::move(on_note)) {}

bool SummaryFiles::IsSummaryName(const std::string& name) {
  return name == "summary.json" ||
         (name.starts_with("summary-") && name.ends_with(".json") && name.find("-of-") != std::string::npos &&
          name.find('/') == std::string::npos);
}

std::string SummaryFiles::PathOfShard(int shard) const {
  return folder_ /
         (shard_count_ == 1 ? "summary.json" : StrCat("summary-", shard, "-of-", shard_count_, ".json"));
}

bool SummaryFiles::IsCurrent(const BatchSummary& summary, int shard) const {
  if (summary.options != options_ || summary.shard_count != shard_count_ || summary.shards != std::set{shard})
    return false;
  size_t next = shard - 1;
  for (const BatchEntry& entry : summary.entries) {
    if (next >= models_.size() || !StandsFor(entry, models_[next])) return false;
    next += shard_count_;
  }
  return next >= models_.size();
}

void SummaryFiles::Refresh(const BatchSummary* own) const {
  const FileLock lock(folder_ / ".graphweld" / "summary.lock");
  lock.Own();
  FileTransaction files;
  BatchSummary current{.shard_count = shard_count_, .shards = {}, .options = options_};
  for (int shard = 1; shard <= shard_count_; ++shard) {
    const std::string path = PathOfShard(shard);
    if (own && own->shards.contains(shard)) {
      files.Write(path, SummaryJson(*own));
      current.Add(*own);
    } else if (const std::optional<BatchSummary> earlier = PeekSummary(path)) {
      if (IsCurrent(*earlier, shard)) {
        current.Add(*earlier);
        continue;
      }
      files.Remove(Destination::Of(path).real);
      if (shard_count_ > 1) on_note_(path + ": removed, since its models or the options have changed");
    }
  }
  if (const std::string whole = folder_ / "summary.json"; shard_count_ > 1) {
    if (!current.shards.empty()) {
      files.Write(whole, SummaryJson(current));
    } else if (PeekSummary(whole)) {
      files.Remove(Destination::Of(whole).real);
    }
  }
  files.Commit();
}

}  // namespace graphweld
