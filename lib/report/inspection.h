// What `inspect` tells about a model.
#pragma once

#include <string>
#include <vector>

#include "report/figures.h"

namespace graphweld {

struct Port {
  std::string name;
  Type type;
  bool has_default = false;
};

struct Inspection {
  std::string path;
  int64_t ir_version = 0;
  std::vector<OpsetImport> opsets;
  std::vector<Port> inputs, outputs;
  GraphFigures figures;
  NamedShapes test_shapes;
  std::map<std::string, int64_t> weight_bytes_by_type;
  std::vector<std::string> missing_kernels;  // What keeps `run` from executing it.
};

// All but the path and the file's size.
Inspection Inspect(const Model& model, const InputRequest& request);

std::string InspectionText(const Inspection& inspection);
std::string InspectionJson(const Inspection& inspection);

}  // namespace graphweld
