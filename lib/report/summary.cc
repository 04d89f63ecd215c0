#include "report/summary.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "report/precision_forms.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

using Figure = std::optional<double>;

constexpr size_t kOperatorsShown = 6;
constexpr size_t kNodesShown = 6;

void AddRow(Table& table, std::string name, Figure before, Figure after, std::string (*text)(Figure)) {
  std::string change;
  if (before && after && *before > 0 && std::abs(*after / *before - 1) >= 0.0005) {
    change = StrCat(*after > *before ? "+" : "", PercentText(*after / *before - 1));
  }
  table.AddRow({std::move(name), text(before), text(after), change});
}

// Those whose counts changed most.
void AddOperatorRows(Table& table, const GraphFigures& before, const GraphFigures& after) {
  auto counts = OperatorCounts(before, after);
  std::vector<std::pair<int64_t, std::string>> changes;
  for (const auto& [op, count] : counts) {
    if (count.first != count.second) changes.emplace_back(-std::abs(count.first - count.second), op);
  }
  std::ranges::sort(changes);
  changes.resize(std::min(changes.size(), kOperatorsShown));
  for (const auto& [change, op] : changes) {
    table.AddRow({"  " + op, CountText(counts[op].first), CountText(counts[op].second)});
  }
}

std::string TimingText(const Report& report) {
  const std::string estimate = report.estimated_speedup ? RatioText(report.estimated_speedup) : "";
  if (!report.measured_speedup)
    return estimate.empty() ? "" : StrCat("Speed-up:  ", estimate, " estimated\n");
  const Variant& variant = report.variants.front();
  const int threads = variant.profile->threads;
  return StrCat("Speed-up:  ", SpeedupText(*report.measured_speedup), " fused, ",
                SpeedupText(*report.portable_speedup), " from the graph alone; ", variant.profile->runs,
                " runs, ", TargetName(variant.target), ", ", threads, threads == 1 ? " thread" : " threads",
                ", in graphweld's executor\n");
}

}  // namespace

std::string SpeedupText(const Measurement& speedup) {
  if (!speedup.low) return RatioText(speedup.value);
  return StrCat(RatioText(speedup.value), " (", FixedText(speedup.low, 2), " to ", FixedText(speedup.high, 2),
                ")");
}

std::string SummaryText(const Report& report) {
  const GraphFigures &before = *report.original, &after = *report.optimized;
  Table table({"", ">Before", ">After", ">Change"});
  AddRow(table, "Operators", before.operations, after.operations, CountText);
  AddOperatorRows(table, before, after);
  AddRow(table, "FLOPs", before.flops, after.flops, FlopsText);
  AddRow(table, "Peak activations", before.peak_activation_bytes, after.peak_activation_bytes, BytesText);
  AddRow(table, "File size", before.file_bytes, after.file_bytes, BytesText);
  if (report.measured_speedup) {
    const auto median = [&report](int variant) { return report.variants[variant].profile->median_ms.value; };
    AddRow(table, "Time, a kernel per node", median(0), median(1), MillisecondsText);
    AddRow(table, "Time, fused", median(0), median(2), MillisecondsText);
  }
  std::string text = table.Text() + "\n";
  if (report.precision) text += PrecisionText(*report.precision);
  if (!report.test_shapes.empty())
    text += StrCat("Shapes:    ", Printable(ShapesText(report.test_shapes)), "\n");
  text += TimingText(report) + VerificationText(report.verification);
  if (report.precision && report.verification.status == VerificationStatus::kPassed)
    text += "           that is the float rewrites; the lowered layers are within their own bounds\n";
  return text;
}

std::string CheckedRewritesText(const Coverage& coverage) {
  const int64_t all = coverage.rewrites_checked + coverage.rewrites_unchecked;
  if (all == 0) return "";
  return StrCat(coverage.rewrites_unchecked > 0 ? StrCat(coverage.rewrites_checked, " of ") : "", all,
                all == 1 ? " rewrite" : " rewrites");
}

std::string VerificationText(const Verification& verification) {
  constexpr Style kStyles[] = {Style::kPlain, Style::kWarning, Style::kBad, Style::kGood};
  std::string text =
      "Check:     " + Styled(NameOf(verification.status), kStyles[static_cast<int>(verification.status)]);
  if (verification.status == VerificationStatus::kPassed) {
    const size_t sets = verification.input_sets.size();
    text += StrCat(" (", verification.method, ", ", sets, sets == 1 ? " input set" : " input sets");
    if (const std::string rewrites = CheckedRewritesText(verification.coverage); !rewrites.empty())
      text += ", " + rewrites;
    if (verification.max_relative_error) {
      text += StrCat(", largest relative error ", ErrorText(*verification.max_relative_error));
    }
    text += ")";
  }
  text += "\n";
  for (const std::string& note : verification.notes) text += StrCat("           ", Printable(note), "\n");
  return text;
}

std::string FailureText(const FailedOptimization& failure) {
  const size_t shown = std::min(failure.nodes.size(), kNodesShown);
  std::string nodes = Join({failure.nodes.data(), shown}, ", ");
  if (shown < failure.nodes.size()) nodes += StrCat(" and ", failure.nodes.size() - shown, " more");
  return StrCat("'", failure.name, "'", nodes.empty() ? "" : " at ", nodes, ": ", failure.error);
}

}  // namespace graphweld
