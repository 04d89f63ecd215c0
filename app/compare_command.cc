#include <algorithm>
#include <array>
#include <map>
#include <memory>

#include "commands.h"
#include "jobs/job_files.h"
#include "report/gate/comparison.h"
#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Form = std::string (*)(const Comparison&);

struct Arguments {
  std::string base, fresh, thresholds_file;
  std::vector<std::string> limits;
  bool latency = false, quiet = false;
  Form form = ComparisonText;
  std::string json_file, markdown_file, junit_file;

  std::array<std::string, 3> files() const { return {json_file, markdown_file, junit_file}; }
};

Form FormNamed(const std::string& name) {
  const std::map<std::string, Form> forms = {{"table", ComparisonText},
                                             {"markdown", ComparisonMarkdown},
                                             {"json", ComparisonJson},
                                             {"junit", ComparisonJunit}};
  if (!forms.contains(name))
    Fail(ErrorKind::kUsage, "'", name, "' is none of table, markdown, json and junit");
  return forms.at(name);
}

Comparison Compare(const Arguments& arguments, FileTransaction& files) {
  for (const std::string& file : arguments.files()) ReserveReport(files, file);
  Thresholds thresholds;
  if (!arguments.thresholds_file.empty()) thresholds.Load(arguments.thresholds_file);
  if (arguments.latency) thresholds.CountLatency();
  for (const std::string& text : arguments.limits) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos)
      Fail(ErrorKind::kUsage, "--threshold: '", text, "' is not like flops=2%");
    thresholds.Set(text.substr(0, equals), text.substr(equals + 1));
  }
  const Results base = ReadResults(arguments.base);
  Comparison comparison = CompareResults(base, ReadResults(arguments.fresh), thresholds);
  for (const auto& [file, form] : {std::pair<std::string, Form>{arguments.json_file, ComparisonJson},
                                   {arguments.markdown_file, ComparisonMarkdown},
                                   {arguments.junit_file, ComparisonJunit}}) {
    StageReport(files, file, form(comparison));
  }
  return comparison;
}

int Run(const Arguments& arguments) {
  const Comparison comparison =
      InTransaction([&](FileTransaction& files) { return Compare(arguments, files); });
  if (!arguments.quiet && std::ranges::none_of(arguments.files(), TakesStandardOutput))
    Print(arguments.form(comparison));
  return comparison.Count(Outcome::kRegressed) > 0 ? kExitCheckFailed : kExitDone;
}

Action Define(Flags& flags) {
  const auto arguments = std::make_shared<Arguments>();
  flags.Positional("BASE", arguments->base, "A report, or a batch's summary");
  flags.Positional("NEW", arguments->fresh, "Another of the same kind");
  flags.List(
      "--threshold", "METRIC=LIMIT", arguments->limits,
      "Allow growth: 5%, an amount, or off. Metrics: operations, flops, activation_bytes, planned_bytes, "
      "file_bytes, rollbacks, latency, output_error, cosine_distance, top_disagreement, verification, "
      "presence");
  flags.Text("--thresholds", "FILE", arguments->thresholds_file, "The same from a JSON file");
  flags.Switch("--latency", arguments->latency,
               "Count latency too: beyond the noise and 25%, on like hardware");
  flags.Group("Output");
  flags.Custom("--format", "NAME", Flag::Arity::kOne, "Of stdout: table (default), markdown, json or junit",
               [&form = arguments->form](const std::string& name) { form = FormNamed(name); });
  flags.Text("--report", "FILE", arguments->json_file, "Also write JSON here; '-' is stdout");
  flags.Text("--markdown", "FILE", arguments->markdown_file, "Also write Markdown here");
  flags.Text("--junit", "FILE", arguments->junit_file, "Also write JUnit XML here");
  flags.Switch("-q,--quiet", arguments->quiet, "Print errors only");
  return [arguments] { return Run(*arguments); };
}

}  // namespace

Command CompareCommand() {
  return {"compare", "Fail when a report or a batch summary is worse than a baseline",
          "graphweld compare base.stats.json new.stats.json\n"
          "graphweld compare base/summary.json new/summary.json --threshold file_bytes=1% --junit gate.xml",
          Define};
}

}  // namespace graphweld
