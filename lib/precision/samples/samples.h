// The usable samples of a source, as the model takes them, in two parts: those that are fitted to and those
// that are held out to measure the result. Only one is in memory at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "precision/precision_report.h"
#include "precision/samples/sample_source.h"
#include "verify/inputs.h"

namespace graphweld::precision {

using ShowProgress = std::function<void(std::string_view activity, int64_t done, int64_t total)>;

// A few sets of inputs in the request's shapes. The model must outlive the source.
std::shared_ptr<const SampleSource> GeneratedSamples(const Model& model, InputRequest request);

class Samples {
 public:
  using Visit = std::function<void(const Inputs&)>;

  // The model must outlive this.
  Samples(std::shared_ptr<const SampleSource> source, const Model& model, ShowProgress progress);

  // Reads each sample for the first time, and lets `run` try it. One that cannot be read, or on which `run`
  // throws kInput or kLimit, is skipped from then on.
  void Sort(const std::function<void(const Inputs&, bool is_fitted)>& run);

  void ForEachFitted(std::string_view activity, const Visit& visit) const;
  // Visits the fitted sample where there is no other.
  void ForEachHeldOut(std::string_view activity, const Visit& visit) const;
  Inputs HeldOut(int64_t position) const { return Read(measured()[position]); }

  int64_t fitted_count() const { return std::ssize(fitted_); }
  int64_t held_out_count() const { return std::ssize(held_out_); }
  int64_t measured_count() const { return std::ssize(measured()); }
  const std::vector<SkippedSample>& skipped() const { return skipped_; }

 private:
  const std::vector<int64_t>& measured() const { return held_out_.empty() ? fitted_ : held_out_; }
  Inputs Read(int64_t index) const;
  void ForEach(const std::vector<int64_t>& part, std::string_view activity, const Visit& visit) const;

  std::shared_ptr<const SampleSource> source_;
  const Model& model_;
  ShowProgress progress_;
  std::vector<int64_t> fitted_, held_out_;
  std::vector<SkippedSample> skipped_;
};

}  // namespace graphweld::precision
