// How much each metric may grow before a gate fails.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "report/gate/results.h"

namespace graphweld {

std::string_view NameOf(Metric metric);

struct Threshold {
  bool counts = true;
  double share = 0, amount = 0;
};

class Thresholds {
 public:
  // Nothing may grow but the errors of a lower precision, by a little, and latency does not count.
  Thresholds();

  // `limit` is "5%", an amount, or "off"; "verification" and "presence" take only the last.
  // Throws kUsage.
  void Set(const std::string& name, const std::string& limit);
  void Load(const std::string& path);  // See schemas/thresholds.schema.json. Throws kInput.
  void CountLatency() { limits_["latency"].counts = true; }

  const Threshold& operator[](std::string_view name) const { return limits_.find(name)->second; }

 private:
  std::map<std::string, Threshold, std::less<>> limits_;
};

}  // namespace graphweld
