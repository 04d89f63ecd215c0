#include <memory>
#include <string>

#include "commands.h"
#include "options.h"
#include "passes/presets/presets.h"
#include "passes/rules/rule_passes.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

std::string ClassText(Exactness exactness) {
  constexpr const char* kClasses[] = {"exact", "rounding", "relaxed"};
  return kClasses[static_cast<int>(exactness)];
}

int Run(const PipelineSettings& settings) {
  const std::vector<RuleSummary> rules = ListRules(MakePipeline(settings).options);
  Table table({"Pass, and its rules", "Class", "What it does"});
  for (const Pass& pass : AllPasses()) {
    table.AddRow({std::string(pass.name), ClassText(pass.exactness),
                  StrCat(pass.summary, pass.schedule != Schedule::kOnRequest ? "" : " (only when named)")});
    for (const RuleSummary& rule : rules) {
      if (rule.pass == pass.name) table.AddRow({"  " + rule.name, ClassText(rule.exactness), rule.summary});
    }
  }
  Table presets({"Preset", "What it does"});
  for (const PresetSummary& preset : ListPresets()) presets.AddRow({preset.name, preset.description});
  Print(table.Text() +
        "\n-O1 runs the exact ones, -O2 also those that change rounding, -O3 also the relaxed.\n\n" +
        presets.Text());
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto settings = std::make_shared<PipelineSettings>();
  AddRulesFlag(flags, settings->rule_files);
  return [settings] { return Run(*settings); };
}

}  // namespace

Command PassesCommand() {
  return {"passes", "List the passes and rules, in the order in which they run, and the presets",
          "graphweld passes\ngraphweld passes --rules mine.rules", Define};
}

}  // namespace graphweld
