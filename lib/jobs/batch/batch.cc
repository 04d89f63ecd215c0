#include "jobs/batch/batch.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "formats/model_file.h"
#include "jobs/batch/cache.h"
#include "jobs/batch/discovery.h"
#include "jobs/failure.h"
#include "report/terminal.h"
#include "report/version.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Everything but the model that a result depends on.
std::string SettingsKey(const BatchSettings& settings) {
  const OptimizeSettings& job = settings.job;
  std::string key = StrCat(ProgramVersion(), "\n", HashOfFile("/proc/self/exe"), "\n", settings.job_flags);
  // This also finds a wrong name or rule, which would otherwise fail every model.
  const Pipeline pipeline = MakePipeline(job.pipeline);
  for (const RuleSource& rules : pipeline.options.user_rules) key += HashOf(rules.text);
  std::vector<std::string> files;
  if (!job.pipeline.config_file.empty()) files.push_back(job.pipeline.config_file);
  if (!job.inputs.data_folder.empty()) {
    std::error_code error;
    const fs::directory_iterator entries(job.inputs.data_folder, error);
    Require(!error, job.inputs.data_folder, ": ", error.message());
    std::ranges::copy_if(std::set<fs::path>(begin(entries), end(entries)), std::back_inserter(files),
                         [](const fs::path& path) { return fs::is_regular_file(path); });
  }
  for (const std::string& file : files) key += StrCat("\n", file, " ", HashOfFile(file));
  key += StrCat("\n", settings.limits.memory_bytes.value_or(0));  // It sets the default budget.
  if (!job.no_bench) key += StrCat("\n", ThisMachine().cpu, " ", job.machine.Threads());
  return key;
}

std::string HostName() {
  char name[256] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

class Batch {
 public:
  explicit Batch(const BatchSettings& settings)
      : settings_(settings),
        output_(settings.output_folder),
        own_folder_(output_ / ".graphweld"),
        cache_folder_(settings.cache_folder.empty() ? own_folder_ / "cache"
                                                    : fs::path(settings.cache_folder)),
        settings_key_(SettingsKey(settings)) {}

  BatchSummary Run() const {
    const std::vector<BatchModel> models = ModelsOfShard();
    CreateFolder(own_folder_);
    if (!settings_.no_cache) CreateFolder(cache_folder_);
    BatchSummary summary{settings_.shard_count, {settings_.shard}, std::vector<BatchEntry>(models.size())};
    Progress progress(settings_.quiet);
    int finished = 0;
    progress.Show("", 0, std::ssize(models));
    // A child answers with a summary of its one model.
    RunInProcesses(
        models.size(), settings_.limits,
        [&](size_t i) { return SummaryJson({.entries = {Attempt(models[i])}}); },
        [&](size_t i, const ProcessResult& result) {
          const BatchEntry& entry = summary.entries[i] = EntryFor(models[i], result);
          progress.Clear();
          // The first line has the cause; the summary keeps the advice below it.
          if (!entry.done())
            PrintNote(StrCat(entry.status, ": ", entry.error.substr(0, entry.error.find('\n'))));
          progress.Show(entry.model, ++finished, std::ssize(models));
        });
    WriteSummaries(summary);
    return summary;
  }

 private:
  std::vector<BatchModel> ModelsOfShard() const {
    const std::vector<BatchModel> all = FindModels(settings_.sources, {output_, cache_folder_});
    Require(!all.empty(), Join(settings_.sources, ", "), ": no models found");
    std::set<fs::path> inputs;
    std::error_code ignored;
    const auto place = [&](const fs::path& path) {
      return fs::weakly_canonical(fs::absolute(path).parent_path(), ignored) / path.filename();
    };
    for (const BatchModel& model : all) inputs.insert(place(model.path));
    std::vector<BatchModel> own;
    for (int i = 0; i < std::ssize(all); ++i) {
      if (inputs.contains(place(output_ / all[i].name))) {
        Fail(ErrorKind::kUsage, (output_ / all[i].name).string(),
             " would be overwritten\nChoose another --output-dir.");
      }
      if (i % settings_.shard_count == settings_.shard - 1) own.push_back(all[i]);
    }
    return own;
  }

  BatchEntry EntryFor(const BatchModel& model, const ProcessResult& result) const {
    BatchEntry entry;
    if (result.timed_out) {
      entry = {.status = "timed out",
               .error = StrCat(model.path, ": not done in ", *settings_.limits.seconds, " s")};
    } else if (!result.crash.empty()) {
      entry = {.status = "crashed", .error = StrCat(model.path, ": ", result.crash)};
    } else {
      entry = ParseSummary(result.answer).entries.at(0);
    }
    entry.model = model.name;
    entry.seconds = result.seconds;
    return entry;
  }

  BatchEntry Attempt(const BatchModel& model) const {
    try {
      return Work(model);
    } catch (const std::exception& exception) {
      const auto [status, message] = FailureOf(exception);
      const bool names_file = message.find(model.path) != std::string::npos;
      return {.status = "failed",
              .exit_status = status,
              .error = names_file ? message : model.path + ": " + message};
    }
  }

  BatchEntry Work(const BatchModel& model) const {
    // Work shares this lock and timing owns it. Shards on one machine take the same one.
    const FileLock machine(own_folder_ / (HostName() + ".lock"));
    machine.Share();
    OptimizeSettings job = settings_.job;
    job.input = model.path;
    job.output = output_ / model.name;
    job.report = {output_ / model.report_name, /*quiet=*/true};
    job.before_timing = [&] { machine.Own(); };
    const fs::path folder = fs::path(job.output).parent_path();

    // A model names its data file, so its own name is part of the result.
    std::string content =
        StrCat(settings_key_, "\n", fs::path(model.name).filename().string(), HashOfFile(model.path));
    for (const std::string& file : DataFilesOf(model.path)) content += HashOfFile(file);
    const std::string key = HashOf(content);
    const ResultCache cache(cache_folder_);
    CreateFolder(folder);
    if (const auto report = settings_.no_cache ? std::nullopt : cache.Restore(key, folder)) {
      WriteFile(job.report.report_file, WithPaths(*report, job.input, job.output));
      return {"", "done", /*cached=*/true, 0, "", 0, model.report_name, GatedPart(*report)};
    }

    const OptimizeOutcome outcome = Optimize(job);
    const std::string report = ReportJson(outcome.report);
    const bool done = outcome.refusal.empty();
    if (done && !settings_.no_cache) {
      std::vector<std::string> files = DataFilesOf(job.output);
      files.push_back(job.output);
      cache.Store(key, files, report);
    }
    return {"",
            done ? "done" : "failed",
            false,
            done ? 0 : 1,
            outcome.refusal,
            0,
            model.report_name,
            GatedPart(report)};
  }

  // Shards may share an output folder. Each has a summary of its own, and summary.json covers those so far.
  void WriteSummaries(const BatchSummary& summary) const {
    if (settings_.shard_count == 1) return WriteFile(output_ / "summary.json", SummaryJson(summary));
    const auto file_of = [&](int shard) {
      return output_ / StrCat("summary-", shard, "-of-", settings_.shard_count, ".json");
    };
    const FileLock lock(own_folder_ / "summary.lock");
    lock.Own();
    WriteFile(file_of(settings_.shard), SummaryJson(summary));
    std::vector<std::string> present;
    for (int shard = 1; shard <= settings_.shard_count; ++shard) {
      if (fs::exists(file_of(shard))) present.push_back(file_of(shard));
    }
    try {
      WriteFile(output_ / "summary.json", SummaryJson(MergeSummaries(present)));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInput) throw;
      // The others are left from a batch over other models. The last shard to end replaces this.
      WriteFile(output_ / "summary.json", SummaryJson(summary));
    }
  }

  const BatchSettings& settings_;
  const fs::path output_, own_folder_, cache_folder_;
  const std::string settings_key_;
};

}  // namespace

BatchSummary RunBatch(const BatchSettings& settings) { return Batch(settings).Run(); }

}  // namespace graphweld
