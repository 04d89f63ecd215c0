#include "jobs/batch/batch.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "jobs/batch/cache.h"
#include "jobs/batch/digest.h"
#include "jobs/batch/discovery.h"
#include "jobs/batch/summaries.h"
#include "jobs/failure.h"
#include "jobs/job_files.h"
#include "report/version.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Of a folder of calibration samples and its subfolders, or of one archive.
std::string HashOfSamples(const fs::path& path, int depth = 0) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) return HashOf(MappedFile::Open(path)->text());
  if (depth > 1 || (depth > 0 && !fs::is_directory(path, error))) return "";
  const fs::directory_iterator entries(path, error);
  Require(!error, path.string(), ": ", error.message());
  std::string key;
  for (const fs::path& entry : std::set<fs::path>(begin(entries), end(entries)))
    key += entry.filename().string() + HashOfSamples(entry, depth + 1);
  return HashOf(key);
}

// The rules, the pipeline and the samples. They become inputs of the whole batch.
std::string HashOfSettingsFiles(const OptimizeSettings& job) {
  std::string key;
  // This also finds a wrong name or rule, which would otherwise fail every model.
  const Pipeline pipeline = MakePipeline(job.pipeline);
  for (const RuleSource& rules : pipeline.options.user_rules) key += HashOf(rules.text);
  if (!job.pipeline.config_file.empty()) key += HashOf(ReadTextFile(job.pipeline.config_file));
  for (const auto& [name, path] : job.inputs.data_files) key += HashOf(MappedFile::Open(path)->text());
  if (!job.inputs.data_folder.empty()) {
    std::error_code error;
    const fs::directory_iterator entries(job.inputs.data_folder, error);
    Require(!error, job.inputs.data_folder, ": ", error.message());
    for (const fs::path& path : std::set<fs::path>(begin(entries), end(entries))) {
      if (fs::is_regular_file(path, error))
        key += path.filename().string() + HashOf(MappedFile::Open(path)->text());
    }
  }
  const std::string samples = CompletePrecision(job.precision, job.pipeline.config_file).calibration_folder;
  return HashOf(samples.empty() ? key : key + HashOfSamples(samples));
}

// The program, or under Python the library. The loader keeps no name for a program.
std::string FileOfThisCode() {
  Dl_info symbol{};
  void* entry = nullptr;
  Ensure(dladdr1(reinterpret_cast<void*>(&FileOfThisCode), &symbol, &entry, RTLD_DL_LINKMAP) != 0,
         "the loader does not know this code");
  const std::string name = static_cast<const link_map*>(entry)->l_name;
  return name.empty() ? "/proc/self/exe" : name;
}

// Everything but the model that a result depends on.
std::string SettingsKey(const BatchSettings& settings, const std::string& options) {
  const OptimizeSettings& job = settings.job;
  std::string key = StrCat(options, "\n", HashOfFile(FileOfThisCode()), "\n", settings.job_flags);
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
        found_(FindModels(settings.sources, {output_, cache_folder_})),
        options_(
            HashOf(StrCat(ProgramVersion(), "\n", settings.shared_flags, HashOfSettingsFiles(settings.job)))),
        settings_key_(SettingsKey(settings, options_)) {}

  BatchSummary Run() const {
    const std::vector<BatchModel> models = ModelsOfShard();
    CreateFolder(own_folder_);
    if (!settings_.no_cache) CreateFolder(cache_folder_);
    BatchSummary summary{settings_.shard_count,
                         {settings_.shard},
                         std::vector<BatchEntry>(models.size()),
                         found_.skipped,
                         options_};
    const SummaryFiles summaries(output_, found_.models, settings_.shard_count, options_, settings_.on_note);
    summaries.RemoveStale();
    for (const SkippedFile& file : found_.skipped) {
      if (file.doubtful) settings_.on_note(StrCat("skipped ", file.path, ": ", file.reason));
    }
    Progress progress(settings_.on_progress);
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
            settings_.on_note(StrCat(entry.status, ": ", entry.error.substr(0, entry.error.find('\n'))));
          progress.Show(entry.model, ++finished, std::ssize(models));
        });
    summaries.Write(summary);
    return summary;
  }

 private:
  std::vector<BatchModel> ModelsOfShard() const {
    const std::vector<BatchModel>& all = found_.models;
    Require(!all.empty(), Join(settings_.sources, ", "), ": no models found",
            found_.skipped.empty() ? "" : "\n" + SkippedText(found_.skipped));
    std::set<fs::path> inputs;
    std::error_code ignored;
    const auto real = [&](const fs::path& path) { return fs::weakly_canonical(fs::absolute(path), ignored); };
    for (const BatchModel& model : all) inputs.insert(real(model.path));
    const auto require_no_input = [&](const fs::path& path) {
      if (inputs.contains(real(path)))
        Fail(ErrorKind::kUsage, path.string(), " would be overwritten\nChoose another --output-dir.");
    };
    require_no_input(output_ / "summary.json");
    std::vector<BatchModel> own;
    for (int i = 0; i < std::ssize(all); ++i) {
      require_no_input(output_ / all[i].name);
      require_no_input(output_ / all[i].report_name);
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
      RequireOwnName(model);
      // Work shares this lock and timing owns it. Shards on one machine take the same one.
      const FileLock machine(own_folder_ / (HostName() + ".lock"));
      machine.Share();
      return InTransaction([&](FileTransaction& files) { return Work(model, machine, files); });
    } catch (const std::exception& exception) {
      const auto [status, message] = FailureOf(exception);
      const bool names_file = message.find(model.path) != std::string::npos;
      return {.status = "failed",
              .exit_status = status,
              .error = names_file ? message : model.path + ": " + message};
    }
  }

  void RequireOwnName(const BatchModel& model) const {
    if (SummaryFiles::IsSummaryName(model.name) ||
        std::ranges::count(found_.models, model.name, &BatchModel::report_name) > 0) {
      Fail(ErrorKind::kUsage, model.path,
           ": the batch needs this name for a summary or a report\nRename the model.");
    }
  }

  BatchEntry Work(const BatchModel& model, const FileLock& machine, FileTransaction& files) const {
    OptimizeSettings job = settings_.job;
    job.input = model.path;
    job.output = output_ / model.name;
    job.report = {output_ / model.report_name};
    job.before_timing = [&] { machine.Own(); };

    // They are inputs from before they are hashed, so a result cannot be stored under another content's key.
    MappedFile::Open(model.path);
    const std::vector<std::string> sources = FilesOfModel(model.path);
    for (const std::string& source : sources) MappedFile::Open(source);
    BatchEntry entry{.status = "done",
                     .exit_status = 0,
                     .report_file = model.report_name,
                     .source_hash = HashOfContents(sources),
                     .source_stamp = HashOfStamps(sources)};
    // A model names its data file, so its own name is part of the result.
    const std::string key =
        HashOf(StrCat(settings_key_, "\n", fs::path(model.name).filename().string(), entry.source_hash));
    const ResultCache cache(cache_folder_);
    CreateFolder(fs::path(job.output).parent_path());

    std::string report;
    if (const auto restored = settings_.no_cache ? std::nullopt : cache.Restore(files, key, job.output)) {
      report = ForOtherFiles(restored->report, job.input, job.output, restored->model_bytes);
      files.Write(job.report.report_file, report);
      entry.cached = true;
    } else if (const OptimizeOutcome outcome = Optimize(job, files); outcome.refusal.empty()) {
      report = ReportJson(outcome.report);
      if (!settings_.no_cache) cache.Store(files, key, job.output, report);
    } else {
      report = ReportJson(outcome.report);
      entry.status = "failed";
      entry.exit_status = 1;
      entry.error = outcome.refusal;
    }
    entry.report = GatedPart(report);
    return entry;
  }

  const BatchSettings& settings_;
  const fs::path output_, own_folder_, cache_folder_;
  const FoundModels found_;
  // Writes nothing. It has the files that the options name as its inputs, and so has each model's
  // transaction.
  FileTransaction settings_files_;
  const std::string options_, settings_key_;
};

}  // namespace

BatchSummary RunBatch(const BatchSettings& settings) { return Batch(settings).Run(); }

}  // namespace graphweld
