#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "commands.h"
#include "jobs/analyze.h"
#include "jobs/job_files.h"
#include "options.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

struct Settings : AnalyzeSettings {
  OutputSettings output;
  bool all = false;
};

std::string PlaceText(const std::vector<std::string>& nodes) {
  return nodes.size() <= 2 ? Join(nodes, ", ") : StrCat(nodes.back(), " and ", nodes.size() - 1, " more");
}

// A row for each rule, with its best place, or one for each place.
std::string OpportunitiesText(const Report& report, bool all) {
  if (report.opportunities.empty()) return "No rule applies to the graph as it stands.\n";
  std::map<std::string, std::vector<const OpportunityEntry*>> by_rule;
  for (const OpportunityEntry& entry : report.opportunities) by_rule[entry.pattern].push_back(&entry);
  Table table({"Rule", ">Places", ">Estimated speed-up", all ? "Nodes" : "Best place"});
  for (const auto& [rule, places] : by_rule) {
    const auto* best = *std::ranges::max_element(places, {}, &OpportunityEntry::estimated_speedup);
    for (const OpportunityEntry* place : all ? places : std::vector{best}) {
      table.AddRow({rule, CountText(all ? 1 : places.size()), RatioText(place->estimated_speedup),
                    all ? Join(place->nodes, ", ") : PlaceText(place->nodes)});
    }
  }
  return table.Text();
}

std::string RefusalsText(const Report& report) {
  if (report.refusals.empty()) return "\nNo near match was refused.\n";
  std::string text = "\n";
  for (const RefusalEntry& refusal : report.refusals) {
    text += StrCat(Styled(StrCat(refusal.pattern, " at ", PlaceText(refusal.nodes)), Style::kWarning), "\n  ",
                   Printable(refusal.reason), "\n");
  }
  return text;
}

int Run(const Settings& settings) {
  const Report report = WithReport(settings.output.report_file, [&] { return Analyze(settings); });
  for (const std::string& note : report.notes) PrintNote(note);
  if (!settings.output.prints()) return kExitDone;
  Print(StrCat(OpportunitiesText(report, settings.all), "\nThe whole pipeline would leave ",
               CountText(report.optimized->operations), " of ", CountText(report.original->operations),
               " operators.\n", settings.explained.empty() ? "" : RefusalsText(report)));
  return kExitDone;
}

Action Define(Flags& flags) {
  const auto settings = std::make_shared<Settings>();
  flags.Positional("MODEL", settings->model, "The model to look at");
  flags.List("--explain", "RULE", settings->explained,
             "Say why each near match of this rule, or of this pass's rules, is refused");
  flags.Switch("--all", settings->all, "List every place, not only the best of each rule");
  AddPipelineFlags(flags, settings->pipeline);
  AddInterfaceFlags(flags, settings->interface);
  AddInputFlags(flags, settings->inputs);
  AddOutputFlags(flags, settings->output);
  return [settings] { return Run(*settings); };
}

}  // namespace

Command AnalyzeCommand() {
  return {"analyze", "List fusion opportunities, and why near matches are refused; changes nothing",
          "graphweld analyze model.onnx\n"
          "graphweld analyze model.onnx --opset 23 --explain attention\n"
          "graphweld analyze model.onnx --rules mine.rules --report found.json",
          Define};
}

}  // namespace graphweld
