// Which models a batch is over, and where their results go.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "report/gate/batch_summary.h"

namespace graphweld {

struct BatchModel {
  std::string path;
  std::string name;         // Its path below the folder that holds all sources.
  std::string report_name;  // Likewise.
};

struct FoundModels {
  std::vector<BatchModel> models;
  std::set<SkippedFile> skipped;  // Everything else in the folders.
};

// A source is a folder, a model, or a list: a .txt or .list file with a path on each line, relative to the
// list. The `excluded` folders are not searched. Sorted by name. Throws kInput.
FoundModels FindModels(const std::vector<std::string>& sources, const std::vector<std::string>& excluded);

}  // namespace graphweld
