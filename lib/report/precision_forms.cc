#include "report/precision_forms.h"

#include <algorithm>
#include <map>

#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr size_t kOutputsShown = 4;

}  // namespace

std::string LayerCountsText(const PrecisionReport& report) {
  std::map<Precision, int64_t> counts;
  for (const LayerReport& layer : report.layers) ++counts[layer.precision];
  std::vector<std::string> parts;
  for (const auto& [precision, count] : counts)
    parts.push_back(StrCat(NameOf(precision), " (", count,
                           !parts.empty() ? ")"
                           : count == 1   ? " layer)"
                                          : " layers)"));
  return parts.empty() ? "no layers" : Join(parts, ", ");
}

std::string SamplesText(const PrecisionReport& report) {
  if (report.outputs.empty()) return "none could be run, so the error was not measured";
  if (report.generated_samples) return "none given, so the error was measured on generated inputs";
  return StrCat(
      report.fitted_samples, " fitted, ", report.held_out_samples, " held out to measure the error",
      report.skipped_samples.empty() ? "" : StrCat(", ", report.skipped_samples.size(), " skipped"));
}

std::vector<std::vector<std::string>> OutputErrorRows(const PrecisionReport& report, size_t most) {
  // The first output is usually the model's answer. Of the others, those that err most are shown.
  std::vector<OutputError> outputs = report.outputs;
  if (outputs.size() > most) {
    std::ranges::stable_sort(outputs.begin() + 1, outputs.end(), std::greater(),
                             &OutputError::relative_error);
    outputs.resize(most);
  }
  std::vector<std::vector<std::string>> rows;
  for (const OutputError& output : outputs) {
    rows.push_back({output.name, ErrorText(output.relative_error), ErrorText(output.worst_relative_error),
                    FixedText(output.cosine, 6), PercentText(output.top_agreement)});
  }
  if (report.outputs.size() > most) rows.push_back({StrCat("and ", report.outputs.size() - most, " more")});
  return rows;
}

std::string PrecisionText(const PrecisionReport& report) {
  Table table({"Output", ">Relative error", ">Worst sample", ">Cosine", ">Same top class"});
  for (std::vector<std::string>& row : OutputErrorRows(report, kOutputsShown)) table.AddRow(std::move(row));
  return StrCat(report.outputs.empty() ? "" : table.Text() + "\n", "Precision: ", LayerCountsText(report),
                "\nSamples:   ", SamplesText(report), "\n");
}

}  // namespace graphweld
