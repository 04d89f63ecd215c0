// What a lower precision cost, for the terminal and the page.
#pragma once

#include <string>
#include <vector>

#include "precision/precision_report.h"

namespace graphweld {

// "int8 (19 layers), int8-weights (2)"
std::string LayerCountsText(const PrecisionReport& report);
// "24 fitted, 8 held out to measure the error"
std::string SamplesText(const PrecisionReport& report);
// For each of the first outputs: its name, error, worst error, cosine and share of equal top choices.
std::vector<std::vector<std::string>> OutputErrorRows(const PrecisionReport& report, size_t most);

// The table of outputs, and the lines below it.
std::string PrecisionText(const PrecisionReport& report);

}  // namespace graphweld
