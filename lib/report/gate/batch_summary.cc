#include "report/gate/batch_summary.h"

#include <algorithm>

#include "report/document.h"
#include "report/terminal.h"
#include "report/version.h"
#include "support/files.h"
#include "support/json.h"

namespace graphweld {
namespace {

constexpr size_t kSkippedFilesShown = 8;

constexpr const char* kGatedFields[] = {"test_shapes",
                                        "original_operations",
                                        "optimized_operations",
                                        "optimized_flops",
                                        "optimized_peak_activation_bytes",
                                        "original_file_bytes",
                                        "optimized_file_bytes",
                                        "measured_speedup",
                                        "portable_speedup",
                                        "verification",
                                        "failed_optimizations",
                                        "compilation",
                                        "variants"};

Document EntryJson(const BatchEntry& entry) {
  return {{"model", entry.model},
          {"status", entry.status},
          {"cached", entry.cached},
          {"exit_status", OrNull(entry.exit_status)},
          {"error", OrNull(entry.error)},
          {"seconds", entry.seconds},
          {"report_file", OrNull(entry.report_file)},
          {"report", entry.report.empty() ? Document() : Document::parse(entry.report)},
          {"source_hash", OrNull(entry.source_hash)},
          {"source_stamp", OrNull(entry.source_stamp)}};
}

// For the fields that release 1.0 did not write.
std::string TextIfGiven(const Json& object, std::string_view key) {
  const Json* member = object.Find(key);
  return member && member->Is(Json::Kind::kString) ? member->text() : "";
}

BatchEntry EntryOf(const Json& json) {
  const auto given = [&](const char* key) { return !json.At(key).Is(Json::Kind::kNull); };
  return {json.At("model").String(),
          json.At("status").String(),
          json.At("cached").Bool(),
          given("exit_status") ? std::optional<int>(json.At("exit_status").Integer()) : std::nullopt,
          json.At("error").text(),
          json.At("seconds").Number(),
          json.At("report_file").text(),
          given("report") ? json.At("report").Print() : "",
          TextIfGiven(json, "source_hash"),
          TextIfGiven(json, "source_stamp")};
}

std::vector<std::string> RowOf(const BatchEntry& entry) {
  if (!entry.done()) return {entry.model, entry.status};
  const auto report = Json::Parse(entry.report);
  const auto figure = [&](const char* key) {
    const Json& number = report->At(key);
    return number.Is(Json::Kind::kNull) ? std::nullopt : std::optional(number.Number());
  };
  return {entry.model,
          entry.cached ? "cached" : "done",
          CountText(figure("original_operations")),
          CountText(figure("optimized_operations")),
          RatioText(figure("measured_speedup")),
          report->At("verification").At("status").String()};
}

int CountCached(const BatchSummary& summary) {
  return static_cast<int>(std::ranges::count_if(summary.entries, &BatchEntry::cached));
}

}  // namespace

int BatchSummary::failures() const {
  return static_cast<int>(std::ranges::count(entries, false, &BatchEntry::done));
}

void BatchSummary::Add(const BatchSummary& part) {
  shards.insert(part.shards.begin(), part.shards.end());
  skipped.insert(part.skipped.begin(), part.skipped.end());
  entries.insert(entries.end(), part.entries.begin(), part.entries.end());
  std::ranges::stable_sort(entries, {}, &BatchEntry::model);
}

std::string GatedPart(const std::string& report_json) {
  const Document report = Document::parse(report_json);
  Document part;
  for (const char* field : kGatedFields) part[field] = report.at(field);
  part["precision"] = report.at("precision");
  if (part["precision"].is_object()) part["precision"].erase("layers");
  return Dump(part);
}

std::string ForOtherFiles(const std::string& report_json, const std::string& input, const std::string& output,
                          int64_t output_bytes) {
  Document report = Document::parse(report_json);
  report["original_graph"] = input;
  report["optimized_graph"] = output;
  report["optimized_file_bytes"] = output_bytes;
  return Dump(report);
}

std::string SummaryJson(const BatchSummary& summary) {
  Document skipped = Document::array();
  for (const SkippedFile& file : summary.skipped)
    skipped.push_back({{"path", file.path}, {"reason", file.reason}});
  return Dump({{"schema_version", kSummaryVersion},
               {"graphweld_version", ProgramVersion()},
               {"shard_count", summary.shard_count},
               {"shards", summary.shards},
               {"options_hash", OrNull(summary.options)},
               {"totals",
                {{"models", summary.entries.size()},
                 {"done", std::ssize(summary.entries) - summary.failures()},
                 {"cached", CountCached(summary)},
                 {"failed", summary.failures()}}},
               {"models", ArrayOf(summary.entries, EntryJson)},
               {"skipped", skipped}});
}

BatchSummary ParseSummary(const std::string& text) {
  const auto json = Json::Parse(text);
  Require(json->Find("models"), "this is not a batch summary");
  json->RequireVersion("schema_version", kSummaryVersion);
  BatchSummary summary{static_cast<int>(json->At("shard_count").Integer()), {}};
  for (const Json& shard : json->At("shards").Items())
    summary.shards.insert(static_cast<int>(shard.Integer()));
  for (const Json& entry : json->At("models").Items()) summary.entries.push_back(EntryOf(entry));
  if (const Json* skipped = json->Find("skipped")) {
    for (const Json& file : skipped->Items())
      summary.skipped.insert({file.At("path").String(), file.At("reason").String()});
  }
  summary.options = TextIfGiven(*json, "options_hash");
  return summary;
}

BatchSummary MergeSummaries(const std::vector<std::string>& paths) {
  BatchSummary merged{.shards = {}};
  std::set<std::string> models;
  for (const std::string& path : paths) {
    const std::string text = ReadTextFile(path);
    NamingFile(path, [&] {
      const BatchSummary part = ParseSummary(text);
      if (&path == paths.data()) {
        merged.shard_count = part.shard_count;
        merged.options = part.options;
      }
      Require(part.shard_count == merged.shard_count, "this is one of ", part.shard_count, " shards, and ",
              paths[0], " one of ", merged.shard_count);
      // Whole batches over different models can be merged too.
      if (part.shard_count > 1) {
        Require(part.options == merged.options,
                "this shard ran with other options or another graphweld than ", paths[0],
                "\nRun the one that is out of date again.");
        for (int shard : part.shards)
          Require(!merged.shards.contains(shard), "shard ", shard, " is given twice");
      }
      if (part.options != merged.options) merged.options.clear();
      for (const BatchEntry& entry : part.entries)
        Require(!models.contains(entry.model), "the model ", entry.model, " is in an earlier summary too");
      for (const BatchEntry& entry : part.entries) models.insert(entry.model);
      merged.Add(part);
    });
  }
  return merged;
}

std::string SkippedText(const std::set<SkippedFile>& skipped) {
  std::vector<std::string> paths;
  for (const SkippedFile& file : skipped) {
    if (paths.size() < kSkippedFilesShown) paths.push_back(file.path);
  }
  const size_t more = skipped.size() - paths.size();
  return Printable(StrCat("Skipped: ", Join(paths, ", "), more ? StrCat(" and ", more, " more") : ""));
}

std::string BatchText(const BatchSummary& summary) {
  Table table({"Model", "Status", ">Before", ">After", ">Speed-up", "Check"});
  for (const BatchEntry& entry : summary.entries) table.AddRow(RowOf(entry));
  const int failures = summary.failures();
  const std::string totals = StrCat(std::ssize(summary.entries) - failures, " done (", CountCached(summary),
                                    " from the cache), ", failures, " failed");
  return StrCat(table.Text(), "\n", summary.skipped.empty() ? "" : SkippedText(summary.skipped) + "\n",
                Styled(totals, failures ? Style::kBad : Style::kGood), "\n");
}

}  // namespace graphweld
