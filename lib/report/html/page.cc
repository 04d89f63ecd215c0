#include "report/html/page.h"

#include <algorithm>
#include <map>

#include "report/html/charts.h"
#include "report/markup.h"
#include "report/precision_forms.h"
#include "report/summary.h"
#include "report/terminal.h"
#include "report/version.h"
#include "support/text.h"

namespace graphweld {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr size_t kMostRows = 30;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<style>
:root{color-scheme:light dark;--ink:light-dark(#1c2430,#e4e8ee);--faint:light-dark(#5d6877,#9aa5b4);
--rule:light-dark(#dde2e9,#39424f);--before:light-dark(#c9d0da,#566172);--after:light-dark(#7db5f0,#2f6fb8)}
body{font:14px/1.45 system-ui,sans-serif;color:var(--ink);max-width:980px;margin:2em auto;padding:0 1em;
overflow-wrap:anywhere}
h1{font-size:1.5em;margin:0}h2{font-size:1.15em;margin:2em 0 .5em}p,small,figcaption{color:var(--faint)}
.cards{display:flex;flex-wrap:wrap;gap:10px;align-items:flex-start}
.cards>*{border:1px solid var(--rule);border-radius:8px;padding:10px 14px;margin:0;max-width:100%}
.cards>div{flex:1 1 125px;align-self:stretch}.cards b{display:block;font-size:1.45em}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th,td{text-align:left;padding:3px 10px 3px 0;border-bottom:1px solid var(--rule)}
.bars{table-layout:fixed}.bars th{width:34%;font-weight:400;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.bars div{font-size:12px;line-height:14px;white-space:nowrap}
.bars i{display:inline-block;height:10px;margin-right:6px}
.before{background:var(--before);fill:var(--before)}.after{background:var(--after);fill:var(--after)}
svg{max-width:100%;font-size:11px;fill:var(--ink)}path{fill:none}
.edge{stroke:var(--faint)}.grid{stroke:var(--rule)}.roof{stroke:var(--ink);stroke-width:2}
circle{fill:var(--after);fill-opacity:.6;stroke:var(--faint);stroke-width:.5}
</style>
)";

// Nothing, when there is no content.
std::string Section(std::string_view title, const std::string& remark, const std::string& content) {
  if (content.empty()) return "";
  return StrCat("<h2>", title, "</h2>\n", remark.empty() ? "" : StrCat("<p>", XmlText(remark), "</p>\n"),
                content, "\n");
}

std::string TableOf(const std::vector<std::string>& headings, const Rows& rows) {
  if (rows.empty()) return "";
  std::string html = "<table><tr>";
  for (const std::string& heading : headings) html += StrCat("<th>", heading, "</th>");
  for (const std::vector<std::string>& row : rows) {
    html += "</tr><tr>";
    for (const std::string& cell : row) html += StrCat("<td>", XmlText(cell), "</td>");
  }
  return html + "</tr></table>";
}

// Longest first, by the sum of each row's bars.
std::string LongestBars(std::vector<BarRow> rows) {
  if (rows.empty()) return "";
  std::ranges::stable_sort(rows, std::greater(),
                           [](const BarRow& row) { return row.bars[0].length + row.bars.back().length; });
  const size_t hidden = rows.size() - std::min(rows.size(), kMostRows);
  rows.resize(rows.size() - hidden);
  return BarChart(rows) +
         (hidden ? StrCat("<p>And ", hidden, " more; the JSON report has them all.</p>") : "");
}

std::string Headlines(const Report& report) {
  const GraphFigures &before = *report.original, &after = *report.optimized;
  const auto card = [](std::string_view title, const std::string& figure, const std::string& remark) {
    return StrCat("<div>", title, "<b>", XmlText(figure), "</b><small>", XmlText(remark), "</small></div>");
  };
  const auto change = [&](std::string_view title, std::optional<double> from, std::optional<double> to,
                          auto text) { return card(title, text(to), "from " + text(from)); };
  const std::optional<Measurement>& speedup = report.measured_speedup;
  return StrCat(
      "<div class='cards'>", change("Operators", before.operations, after.operations, CountText),
      change("FLOPs", before.flops, after.flops, FlopsText),
      change("Peak activations", before.peak_activation_bytes, after.peak_activation_bytes, BytesText),
      change("File size", before.file_bytes, after.file_bytes, BytesText),
      card("Speed-up, fused", speedup ? RatioText(speedup->value) : "not timed",
           RatioText(report.estimated_speedup) + " estimated"),
      card("Verification", std::string(NameOf(report.verification.status)), report.verification.method),
      "</div>\n");
}

std::string Operators(const Report& report) {
  std::vector<BarRow> rows;
  for (const auto& [op, count] : OperatorCounts(*report.original, *report.optimized)) {
    const auto bar = [](int64_t number) { return Bar{static_cast<double>(number), CountText(number)}; };
    rows.push_back({op, {bar(count.first), bar(count.second)}});
  }
  return LongestBars(std::move(rows));
}

std::string Passes(const Report& report) {
  Rows rows;
  for (const PassStatistics& pass : report.passes) {
    if (pass.rewrites == 0) continue;
    rows.push_back(
        {pass.name, CountText(pass.rewrites), CountText(pass.nodes_removed), MillisecondsText(pass.time_ms)});
  }
  return TableOf({"Pass", "Rewrites", "Nodes removed", "Time"}, rows);
}

std::string Fusions(const Report& report, const Model& original) {
  std::map<std::pair<std::string, std::string>, std::vector<const FusedNode*>> kinds;
  for (const FusedNode& node : report.fused_nodes) kinds[{node.pattern, node.op}].push_back(&node);
  std::string html;
  for (const auto& [kind, nodes] : kinds) {
    html += StrCat("<figure>", FusionDrawing(*nodes.front(), original), "<figcaption>",
                   XmlText(kind.first.empty() ? kind.second : kind.first), " × ", nodes.size(),
                   "</figcaption></figure>\n");
  }
  return html.empty() ? "" : StrCat("<div class='cards'>", html, "</div>");
}

std::string KernelTimes(const Report& report) {
  std::map<std::string, std::pair<double, int>> kernels;
  double total_ms = 0;
  for (const KernelProfile& step : report.kernels) {
    kernels[step.kernel].first += step.time_ms;
    ++kernels[step.kernel].second;
    total_ms += step.time_ms;
  }
  std::vector<BarRow> rows;
  for (const auto& [kernel, sum] : kernels) {
    const std::string text =
        StrCat(MillisecondsText(sum.first), ", ", PercentText(total_ms > 0 ? sum.first / total_ms : 0));
    rows.push_back({StrCat(kernel, " × ", sum.second), {{sum.first, text}}});
  }
  return LongestBars(std::move(rows));
}

std::string Roofline(const Report& report) {
  if (!report.peaks || report.kernels.empty()) return "";
  const int threads = report.variants.front().profile->threads;
  return Section(
      "Roofline",
      StrCat(
          "A circle for each step, larger with its time. The roof is ", threads, " × one core's measured ",
          FixedText(report.peaks->gflops, 0), " GFLOP/s and ",
          FixedText(report.peaks->gigabytes_per_second, 0),
          " GB/s from memory. Steps that stay in the cache, or that save multiplications, can lie above it."),
      RooflinePlot(report.kernels, *report.peaks, threads));
}

std::string Variants(const Report& report) {
  Rows rows;
  for (const Variant& variant : report.variants) {
    rows.push_back({variant.id, std::string(TargetName(variant.target))});
    if (const std::optional<PerformanceProfile>& profile = variant.profile) {
      rows.back().insert(rows.back().end(),
                         {MillisecondsText(profile->median_ms.value), MillisecondsText(profile->min_ms),
                          MillisecondsText(profile->p95_ms), FixedText(profile->gflops, 1),
                          CountText(profile->threads), CountText(profile->runs)});
    } else {
      rows.back().push_back(variant.error);
    }
  }
  return TableOf({"Variant", "Target", "Median", "Fastest", "95th percentile", "GFLOP/s", "Threads", "Runs"},
                 rows);
}

std::string PrecisionSections(const Report& report) {
  if (!report.precision) return "";
  const PrecisionReport& precision = *report.precision;
  std::vector<BarRow> bars;
  Rows raised;
  for (const LayerReport& layer : precision.layers) {
    const std::string name(NameOf(layer.precision));
    bars.push_back({layer.name,
                    {{layer.cost.value_or(0), ErrorText(layer.cost)},
                     {layer.error.value_or(0), StrCat(ErrorText(layer.error), " in ", name)}}});
    if (!layer.reason.empty()) raised.push_back({layer.name, name, layer.reason});
  }
  return Section("Precision", StrCat(LayerCountsText(precision), ". Samples: ", SamplesText(precision), "."),
                 TableOf({"Output", "Relative error", "Worst sample", "Cosine", "Same top class"},
                         OutputErrorRows(precision, kMostRows))) +
         Section("Error by layer",
                 StrCat("In the model's order. First, the relative error in the outputs if the layer alone "
                        "is lowered as ",
                        NameOf(precision.options.precision),
                        " would. Then that of its own result, as it is written."),
                 bars.empty() ? "" : BarChart(bars)) +
         Section("Layers in a higher precision", "", TableOf({"Layer", "Precision", "Why"}, raised));
}

std::string Checks(const Report& report) {
  const Verification& verification = report.verification;
  Rows rows;
  if (!verification.reason.empty())
    rows.push_back({std::string(NameOf(verification.status)), verification.reason});
  for (const InputSetRecord& set : verification.input_sets)
    rows.push_back({set.description, ShapesText(set.shapes)});
  if (const std::string rewrites = CheckedRewritesText(verification.coverage); !rewrites.empty())
    rows.push_back({"checked where they stand", rewrites});
  if (verification.max_relative_error)
    rows.push_back({"largest relative error", ErrorText(verification.max_relative_error)});
  for (const FailedOptimization& failure : report.failures)
    rows.push_back({"left out", FailureText(failure)});
  for (const std::string& assumption : report.assumptions) rows.push_back({"assumed", assumption});
  for (const std::vector<std::string>* notes : {&verification.notes, &report.notes}) {
    for (const std::string& note : *notes) rows.push_back({"note", note});
  }
  return TableOf({}, rows);
}

}  // namespace

std::string HtmlPage(const Report& report, const Model& original) {
  const std::string name = XmlText(report.original_graph);
  const std::string speedups =
      report.measured_speedup ? StrCat("Over the original: fused ", SpeedupText(*report.measured_speedup),
                                       ", optimized ", SpeedupText(*report.portable_speedup), ".")
                              : "";
  return StrCat(
      kHead, "<title>", name, "</title>\n<h1>", name, "</h1>\n<p>",
      XmlText(StrCat("Optimized by graphweld ", ProgramVersion(), " in ",
                     MillisecondsText(report.optimization_time_ms), ". ", ShapesText(report.test_shapes))),
      "</p>\n", Headlines(report), PrecisionSections(report),
      Section("Operators", "Before, then after.", Operators(report)), Section("Passes", "", Passes(report)),
      Section("Fusions", "The first of each kind.", Fusions(report, original)),
      Section("Time per kernel", "In the fused plan.", KernelTimes(report)), Roofline(report),
      Section("Variants", speedups, Variants(report)), Section("Checks", "", Checks(report)), "</html>\n");
}

}  // namespace graphweld
