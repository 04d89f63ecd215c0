#include "report/html/charts.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "report/markup.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr double kBoxWidth = 116, kBoxHeight = 20, kColumn = 124, kRow = 32;
constexpr size_t kMostDrawnNodes = 24;
constexpr size_t kMostPlottedSteps = 2000;

std::string Svg(double width, double height, const std::string& content) {
  return StrCat("<svg viewBox='0 0 ", width, " ", height, "' width='", width, "' role='img'>", content,
                "</svg>");
}

std::string Text(double x, double y, const std::string& text, const char* anchor = "middle") {
  return StrCat("<text x='", x, "' y='", y, "' text-anchor='", anchor, "'>", XmlText(text), "</text>");
}

std::string Line(double x1, double y1, double x2, double y2, const char* kind) {
  return StrCat("<path class='", kind, "' d='M", x1, " ", y1, "L", x2, " ", y2, "'/>");
}

std::string Box(double x, double y, const std::string& op, const std::string& name, const char* kind) {
  return StrCat("<g><title>", XmlText(name), "</title><rect class='", kind, "' x='", x, "' y='", y,
                "' width='", kBoxWidth, "' height='", kBoxHeight, "' rx='4'/>",
                Text(x + kBoxWidth / 2, y + 14, op.substr(0, 18)), "</g>");
}

// A logarithmic axis between powers of ten.
struct Axis {
  Axis(double least, double most, double from, double to)
      : low(static_cast<int>(std::floor(std::log10(least)))),
        high(static_cast<int>(std::floor(std::log10(most))) + 1),
        from(from),
        to(to) {}

  double At(double value) const {
    return from + (to - from) * std::max(std::log10(value) - low, 0.0) / (high - low);
  }

  int low, high;
  double from, to;
};

}  // namespace

std::string BarChart(const std::vector<BarRow>& rows) {
  double longest = 0;
  for (const BarRow& row : rows) {
    for (const Bar& bar : row.bars) longest = std::max(longest, bar.length);
  }
  std::string html = "<table class='bars'>";
  for (const BarRow& row : rows) {
    html += StrCat("<tr><th title='", XmlText(row.label), "'>", XmlText(row.label), "</th><td>");
    for (const Bar& bar : row.bars) {
      html += StrCat("<div><i class='", &bar == &row.bars.back() ? "after" : "before",
                     "' style='width:", FixedText(longest > 0 ? 72 * bar.length / longest : 0, 2), "%'></i>",
                     XmlText(bar.text), "</div>");
    }
    html += "</td></tr>";
  }
  return html + "</table>";
}

std::string FusionDrawing(const FusedNode& fused, const Model& original) {
  struct Place {
    int row, column;
  };
  std::map<int, Place> places;  // By node id. Producers were loaded before their readers.
  std::vector<int> row_widths;
  std::string edges, boxes;
  const size_t count = std::min(fused.origin_ids.size(), kMostDrawnNodes);
  for (size_t i = 0; i < count; ++i) {
    std::vector<Place> sources;
    int row = 0;
    for (const Value* input : original.node(fused.origin_ids[i]).inputs) {
      const auto source = input && input->producer ? places.find(input->producer->id) : places.end();
      if (source == places.end()) continue;
      sources.push_back(source->second);
      row = std::max(row, source->second.row + 1);
    }
    row_widths.resize(std::max<size_t>(row_widths.size(), row + 1));
    const Place place = places[fused.origin_ids[i]] = {row, row_widths[row]++};
    const double x = 12 + place.column * kColumn, y = 2 + row * kRow;
    for (const Place& source : sources) {
      const double from_x = 12 + source.column * kColumn, from_y = 2 + source.row * kRow + kBoxHeight;
      // An edge that skips rows goes round the boxes between.
      edges += row - source.row == 1
                   ? Line(from_x + kBoxWidth / 2, from_y, x + kBoxWidth / 2, y, "edge")
                   : StrCat("<path class='edge' d='M", from_x, " ", from_y - 10, "C", from_x - 14, " ",
                            from_y, " ", x - 14, " ", y, " ", x, " ", y + 10, "'/>");
    }
    boxes += Box(x, y, fused.origin_ops[i], fused.origins[i], "before");
  }
  double height = static_cast<double>(row_widths.size()) * kRow;
  if (count < fused.origin_ids.size()) {
    boxes += Text(12, height + 8, StrCat("and ", fused.origin_ids.size() - count, " more"), "start");
    height += 16;
  }
  const double right = 12 + std::ranges::max(row_widths) * kColumn, middle = height / 2 - 14;
  return Svg(right + kBoxWidth + 30, height,
             edges + boxes + Text(right + 8, middle + 14, "→") +
                 Box(right + 26, middle, fused.op, fused.name, "after"));
}

std::string RooflinePlot(const std::vector<KernelProfile>& steps, const MachinePeaks& peaks, int threads) {
  constexpr double kWidth = 760, kHeight = 340;
  std::vector<const KernelProfile*> plotted;
  double total_ms = 0;
  for (const KernelProfile& step : steps) {
    total_ms += step.time_ms;
    if (step.flops > 0 && step.bytes > 0 && step.time_ms > 0) plotted.push_back(&step);
  }
  if (plotted.empty()) return "";
  std::ranges::stable_sort(plotted, std::greater(), &KernelProfile::time_ms);
  plotted.resize(std::min(plotted.size(), kMostPlottedSteps));

  const auto intensity = [](const KernelProfile* step) { return *step->flops / *step->bytes; };
  const auto rate = [](const KernelProfile* step) { return *step->flops / step->time_ms / 1e6; };
  const double peak = peaks.gflops * threads, bandwidth = peaks.gigabytes_per_second * threads;
  const double ridge = peak / bandwidth;
  double least_x = ridge / 10, most_x = ridge, least_y = peak / 10, most_y = peak;
  for (const KernelProfile* step : plotted) {
    least_x = std::min(least_x, intensity(step)), most_x = std::max(most_x, intensity(step));
    least_y = std::min(least_y, rate(step)), most_y = std::max(most_y, rate(step));
  }
  const Axis x(least_x, most_x, 56, kWidth - 20), y(least_y, most_y, kHeight - 40, 24);

  std::string svg = Text(kWidth / 2, kHeight - 4, "FLOPs per byte") + Text(4, 12, "GFLOP/s", "start");
  for (int power = x.low; power <= x.high; ++power) {
    const double value = std::pow(10, power);
    svg +=
        Line(x.At(value), y.from, x.At(value), y.to, "grid") + Text(x.At(value), y.from + 16, StrCat(value));
  }
  for (int power = y.low; power <= y.high; ++power) {
    const double value = std::pow(10, power);
    svg += Line(x.from, y.At(value), x.to, y.At(value), "grid") +
           Text(x.from - 6, y.At(value) + 4, StrCat(value), "end");
  }
  const double start = std::max(std::pow(10, x.low), std::pow(10, y.low) / bandwidth);
  svg += Line(x.At(start), y.At(start * bandwidth), x.At(ridge), y.At(peak), "roof") +
         Line(x.At(ridge), y.At(peak), x.to, y.At(peak), "roof");
  for (const KernelProfile* step : plotted) {
    svg += StrCat("<circle cx='", x.At(intensity(step)), "' cy='", y.At(rate(step)), "' r='",
                  2 + 16 * std::sqrt(step->time_ms / total_ms), "'><title>",
                  XmlText(StrCat(step->kernel, " ", step->name, ": ", MillisecondsText(step->time_ms))),
                  "</title></circle>");
  }
  return Svg(kWidth, kHeight, svg);
}

}  // namespace graphweld
