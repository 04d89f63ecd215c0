// Tables of small graphs, each checked against the reference and for the steps that it should become.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "executor/plan_check.h"
#include "support/text.h"

namespace graphweld {

struct StepCase {
  const char* steps;  // Their kernels. Whether a product is paired depends on the CPU, and is left out.
  const char* graph;  // From its list of inputs on.
  int opset = 23;
};

inline Model ModelOf(const char* graph, int opset = 23) {
  return ModelWithWeights(StrCat("g ", graph), opset);
}

inline void CheckSteps(std::initializer_list<StepCase> cases) {
  for (const StepCase& each : cases) {
    INFO(std::string(each.graph));
    const Model model = ModelOf(each.graph, each.opset);
    std::string steps = CheckPlans(model, SampleInputs(model));
    for (size_t at; (at = steps.find(".paired")) != std::string::npos;) steps.erase(at, 7);
    CHECK(steps == std::string(each.steps));
  }
}

// Checks the graph with one element of its first input replaced by each value in turn.
inline void CheckWithElement(const char* graph, int64_t index, std::initializer_list<double> values) {
  const Model model = ModelOf(graph);
  for (const double value : values) {
    INFO(std::string(graph), " with ", value);
    std::vector<Datum> inputs = SampleInputs(model);
    inputs[0].tensor.SetDouble(index, value);
    CheckPlans(model, inputs);
  }
}

}  // namespace graphweld
