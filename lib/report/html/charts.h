// The drawings of the HTML report, as inline SVG or plain elements. All text is escaped here.
#pragma once

#include <string>
#include <vector>

#include "report/report.h"

namespace graphweld {

struct Bar {
  double length;
  std::string text;
};

// Of a row's bars, the last is the result and any before it are for comparison.
struct BarRow {
  std::string label;
  std::vector<Bar> bars;
};

std::string BarChart(const std::vector<BarRow>& rows);

// The nodes that a fused node replaces, wired as in the original, and the node itself.
std::string FusionDrawing(const FusedNode& fused, const Model& original);

// Each step's FLOP rate against its FLOPs per byte, under the limits of this many cores.
std::string RooflinePlot(const std::vector<KernelProfile>& steps, const MachinePeaks& peaks, int threads);

}  // namespace graphweld
