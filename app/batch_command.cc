#include <memory>

#include "commands.h"
#include "jobs/batch/batch.h"
#include "jobs/job_files.h"
#include "optimize_command.h"
#include "report/terminal.h"

namespace graphweld {
namespace {

constexpr int kMostShards = 100'000;

void TakeShard(const std::string& text, BatchSettings& settings) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) Fail(ErrorKind::kUsage, "'", text, "' is not a shard such as 2/8");
  settings.shard_count = static_cast<int>(ParseInteger(text.substr(slash + 1), 1, kMostShards));
  settings.shard = static_cast<int>(ParseInteger(text.substr(0, slash), 1, settings.shard_count));
}

// The main job's flags, each also noted in the cache's key.
void AddJobFlags(Flags& flags, BatchSettings& settings) {
  Flags job;
  AddOptimizeFlags(job, settings.job);
  for (const Flag& flag : job.all()) {
    Flag& added = flags.Custom("", "", flag.arity, "", nullptr) = flag;
    added.take = [&settings, flag](const std::string& value) {
      settings.job_flags += StrCat(flag.names, "=", value, "\n");
      if (flag.group != "Execution" && flag.value_name != "FILE" && flag.value_name != "DIR" &&
          flag.names != "--memory-budget")
        settings.shared_flags += StrCat(flag.names, "=", value, "\n");
      flag.take(value);
    };
  }
}

Action DefineBatch(Flags& flags) {
  const auto settings = std::make_shared<BatchSettings>();
  BatchSettings& batch = *settings;
  batch.on_note = PrintNote;
  flags.Positional("SOURCE", batch.sources, "Folders, models, or .txt files that list them").required = true;
  flags.Text("-o,--output-dir", "DIR", batch.output_folder, "Where the tree of results and summary.json go")
      .required = true;
  flags.Integer("-j,--jobs", batch.limits.jobs, 1, 512, "Models at a time (default 1)");
  flags.Number("--timeout", batch.limits.seconds, "The most seconds for one model (default: no limit)");
  flags.Custom("--memory-limit", "SIZE", Flag::Arity::kOne,
               "The most memory for one model (default: no limit)",
               [&batch](const std::string& text) { batch.limits.memory_bytes = ParseByteSize(text); });
  flags.Text("--cache", "DIR", batch.cache_folder,
             "A cache to share (default: .graphweld/cache in the output)");
  flags.Switch("--no-cache", batch.no_cache, "Neither read nor fill the cache");
  flags.Custom("--shard", "K/N", Flag::Arity::kOne, "Only every N-th model, from the K-th; K counts from 1",
               [&batch](const std::string& text) { TakeShard(text, batch); });
  const auto quiet = std::make_shared<bool>(false);
  flags.Switch("-q,--quiet", *quiet, "Print only failures");
  AddJobFlags(flags, batch);
  return [settings, quiet] {
    settings->on_progress = ProgressLine(*quiet);
    const BatchSummary summary = RunBatch(*settings);
    if (!*quiet) Print(BatchText(summary));
    return summary.failures() > 0 ? kExitCheckFailed : kExitDone;
  };
}

struct MergeArguments {
  std::vector<std::string> summaries;
  std::string output;
  bool quiet = false;
};

int Merge(const MergeArguments& arguments) {
  const BatchSummary summary = InTransaction([&](FileTransaction& files) {
    BatchSummary merged = MergeSummaries(arguments.summaries);
    // The result holds all that its parts do, so it may replace one.
    files.Create(arguments.output, /*replaceable=*/files.IsInput(arguments.output) ? arguments.output : "")
        .Write(SummaryJson(merged));
    return merged;
  });
  if (!arguments.quiet && !IsStandardOutput(arguments.output)) Print(BatchText(summary));
  if (!summary.complete())
    PrintNote(StrCat("only ", summary.shards.size(), " of ", summary.shard_count, " shards"));
  return summary.complete() && summary.failures() == 0 ? kExitDone : kExitCheckFailed;
}

Action DefineMerge(Flags& flags) {
  const auto arguments = std::make_shared<MergeArguments>();
  flags.Positional("SUMMARY", arguments->summaries, "The summaries of a batch's shards").required = true;
  flags.Text("-o,--output", "FILE", arguments->output, "The summary of them all").required = true;
  flags.Switch("-q,--quiet", arguments->quiet, "Print only warnings and errors");
  return [arguments] { return Merge(*arguments); };
}

}  // namespace

Command BatchCommand() {
  return {"batch", "Optimize every model below a folder, each in its own process",
          "graphweld batch models/ --output-dir small/ --jobs 4\n"
          "graphweld batch models.txt --output-dir small/ --timeout 600 --memory-limit 8GiB\n"
          "graphweld batch models/ --output-dir small/ --shard 3/16 --cache /shared/cache",
          DefineBatch};
}

Command MergeCommand() {
  return {"merge", "Join the summaries of a batch's shards",
          "graphweld merge shard*/summary.json -o summary.json", DefineMerge};
}

}  // namespace graphweld
