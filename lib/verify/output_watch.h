// Notices outputs on which agreement says little, because the inputs never moved them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/reference/datum.h"
#include "verify/verdict.h"

namespace graphweld {

class OutputWatch {
 public:
  explicit OutputWatch(std::vector<std::string> names);

  void See(std::span<const Datum> outputs);  // Of one run. Further ones are passed over.
  std::vector<UnvariedOutput> Unvaried() const;

 private:
  struct Output {
    std::string name;
    bool has_elements = false;
    bool several_numbers = false;  // Among all its finite elements in all runs.
    bool several_results = false;
    std::optional<double> number;
    Datum first;  // Until it varies.
  };
  static void SeeElements(const Tensor& tensor, Output& output);

  std::vector<Output> outputs_;
  int runs_ = 0;
};

}  // namespace graphweld
