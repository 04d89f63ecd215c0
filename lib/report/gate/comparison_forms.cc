// A comparison for a terminal, a pull request, a script and a CI server.
#include "report/document.h"
#include "report/gate/comparison.h"
#include "report/markup.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr int kComparisonVersion = 1;

std::string Verdict(const Comparison& comparison) {
  const int regressions = comparison.Count(Outcome::kRegressed);
  const size_t models = comparison.models.size();
  return StrCat(regressions ? "Failed: " : "Passed: ", regressions, " regressed, ",
                comparison.Count(Outcome::kImproved), " improved, ", comparison.Count(Outcome::kNotCompared),
                " not compared, in ", models, models == 1 ? " model" : " models");
}

template <typename Visit>
void ForEachListed(const Comparison& comparison, const Visit& visit) {
  for (const ModelComparison& model : comparison.models) {
    for (const Finding& finding : model.findings) {
      if (comparison.models.size() == 1 || finding.outcome != Outcome::kSame) visit(model.model, finding);
    }
  }
}

}  // namespace

std::string ComparisonText(const Comparison& comparison) {
  Table table({"Model", "Metric", ">Base", ">New", "Outcome", ""});
  bool any = false;
  ForEachListed(comparison, [&](const std::string& model, const Finding& finding) {
    table.AddRow({model, finding.metric, finding.base_text, finding.new_text,
                  std::string(NameOf(finding.outcome)), finding.remark});
    any = true;
  });
  const Style style = comparison.Count(Outcome::kRegressed) ? Style::kBad : Style::kGood;
  return StrCat(any ? table.Text() + "\n" : "", Styled(Verdict(comparison), style), "\n");
}

std::string ComparisonMarkdown(const Comparison& comparison) {
  std::string rows;
  ForEachListed(comparison, [&](const std::string& model, const Finding& finding) {
    const char* stress = finding.outcome == Outcome::kRegressed ? "**" : "";
    rows += StrCat("| ", MarkdownCode(model), " | ", finding.metric, " | ", MarkdownCode(finding.base_text),
                   " | ", MarkdownCode(finding.new_text), " | ", stress, NameOf(finding.outcome), stress,
                   " | ", finding.remark, " |\n");
  });
  const char* head =
      "\n| Model | Metric | Base | New | Outcome | |\n| --- | --- | ---: | ---: | --- | --- |\n";
  return StrCat("### graphweld\n\n", Verdict(comparison), ".\n", rows.empty() ? "" : head, rows);
}

std::string ComparisonJson(const Comparison& comparison) {
  const auto finding_json = [](const Finding& finding) -> Document {
    const bool numeric = finding.metric != "verification" && finding.metric != "presence";
    return {{"metric", finding.metric},
            {"outcome", NameOf(finding.outcome)},
            {"base", numeric ? OrNull(finding.base_value) : Document(finding.base_text)},
            {"new", numeric ? OrNull(finding.new_value) : Document(finding.new_text)},
            {"remark", OrNull(finding.remark)}};
  };
  const auto model_json = [&](const ModelComparison& model) -> Document {
    return {{"model", model.model}, {"findings", ArrayOf(model.findings, finding_json)}};
  };
  const int regressions = comparison.Count(Outcome::kRegressed);
  return Dump({{"schema_version", kComparisonVersion},
               {"passed", regressions == 0},
               {"regressions", regressions},
               {"comparisons", ArrayOf(comparison.models, model_json)}});
}

std::string ComparisonJunit(const Comparison& comparison) {
  std::string cases;
  int count = 0;
  for (const ModelComparison& model : comparison.models) {
    for (const Finding& finding : model.findings) {
      const char* element = finding.outcome == Outcome::kRegressed     ? "failure"
                            : finding.outcome == Outcome::kNotCompared ? "skipped"
                                                                       : nullptr;
      const std::string message =
          XmlText(StrCat(finding.base_text, " to ", finding.new_text, " ", finding.remark));
      cases += StrCat("    <testcase classname=\"", XmlText(model.model), "\" name=\"", finding.metric, "\">",
                      element ? StrCat("<", element, " message=\"", message, "\"/>") : "", "</testcase>\n");
      ++count;
    }
  }
  return StrCat(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"graphweld\" tests=\"",
      count, "\" failures=\"", comparison.Count(Outcome::kRegressed), "\" skipped=\"",
      comparison.Count(Outcome::kNotCompared), "\">\n", cases, "  </testsuite>\n</testsuites>\n");
}

}  // namespace graphweld
