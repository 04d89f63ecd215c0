// Calibration samples that lie in the caller's memory.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "binding/interface.h"
#include "binding/values.h"
#include "precision/samples/sample_source.h"

namespace graphweld {

class LentSamples : public SampleSource {
 public:
  explicit LentSamples(std::span<const GraphweldFeed> feeds) : feeds_(feeds) {}

  std::string Name() const override { return "calibration_data"; }
  int64_t Count() const override { return std::ssize(feeds_); }
  std::string NameOf(int64_t index) const override { return StrCat("calibration_data[", index, "]"); }

  std::vector<NamedDatum> Read(int64_t index, const Graph&) const override {
    const GraphweldFeed& feed = feeds_[index];
    std::vector<NamedDatum> sample;
    for (int i = 0; feed.names[i]; ++i) sample.push_back({feed.names[i], DatumOf(feed.values[i])});
    return sample;
  }

 private:
  std::span<const GraphweldFeed> feeds_;
};

}  // namespace graphweld
