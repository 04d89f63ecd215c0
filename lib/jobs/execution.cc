#include "jobs/execution.h"

#include <algorithm>

#include "jobs/tuning_file.h"
#include "support/files.h"

namespace graphweld {
namespace {

void NoteIgnored(const ExecutionSettings& settings, int64_t count, std::string_view why) {
  if (count > 0)
    settings.on_note(
        StrCat(settings.tuning_file, ": ignored ", count, count == 1 ? " entry " : " entries ", why));
}

PlanOptions ChooseOptions(const Model& model, const Inputs& inputs, const ExecutionSettings& settings) {
  const MachineSettings& machine = settings.machine;
  PlanOptions options{machine.Threads(), machine.Target(), settings.level.value_or(kDefaultLevel)};
  if (settings.tuning_file.empty()) return options;

  std::vector<TuningEntry> entries = LoadTuning(settings.tuning_file);
  const TuningEntry here = NewTuningEntry(model, inputs);
  const auto ignore = [&](std::string_view why, auto predicate) {
    NoteIgnored(settings, static_cast<int64_t>(std::erase_if(entries, predicate)), why);
  };
  ignore("for other hardware", [&](const TuningEntry& entry) {
    return entry.hardware != here.hardware || !kernels::IsSupported(entry.options.target);
  });
  ignore("from another version of graphweld",
         [&](const TuningEntry& entry) { return entry.program != here.program; });

  const auto own =
      std::ranges::find_if(entries, [&](const TuningEntry& entry) { return SameWork(entry, here); });
  if (own != entries.end()) {
    if (!settings.level) options.level = own->options.level;
    if (!machine.target) options.target = own->options.target;
    if (machine.threads == 0) options.threads = own->options.threads;
    std::iter_swap(entries.begin(), own);
  } else if (!entries.empty()) {
    settings.on_note(settings.tuning_file +
                     ": tuned for another model or other shapes; only kernels of equal size gain");
  }
  ignore("for another target or number of threads", [&](const TuningEntry& entry) {
    return entry.options.target != options.target || entry.options.threads != options.threads;
  });
  for (TuningEntry& entry : entries) options.choices.merge(entry.options.choices);
  return options;
}

void NoteStaleChoices(const ExecutionSettings& settings, const Plan& plan) {
  KernelChoices stale;
  for (const StepInfo& step : plan.steps()) {
    for (const ChoicePoint& point : step.choices) {
      const auto choice = plan.options().choices.find(point.key);
      if (choice == plan.options().choices.end()) continue;
      if (choice->second != point.alternatives[point.taken]) stale.insert(*choice);
    }
  }
  NoteIgnored(settings, std::ssize(stale), "for an algorithm that the kernel does not offer");
}

}  // namespace

FirstRun::FirstRun(const std::string& path, const Model& model, const Inputs& inputs,
                   const ExecutionSettings& settings) {
  const PlanOptions options = ChooseOptions(model, inputs, settings);
  outputs = NamingFile(path, [&] { return plan.emplace(model, inputs, options).Run(inputs); });
  NoteStaleChoices(settings, *plan);
}

std::string VariantName(const PlanOptions& options) {
  return StrCat("O", options.level, "-", kernels::TargetName(options.target), "-", options.threads, "t",
                options.choices.empty() ? "" : "-tuned");
}

}  // namespace graphweld
