#include "verify/output_watch.h"

#include <cmath>

#include "support/text.h"

namespace graphweld {

OutputWatch::OutputWatch(std::vector<std::string> names) {
  for (std::string& name : names) outputs_.push_back({std::move(name)});
}

void OutputWatch::SeeElements(const Tensor& tensor, Output& output) {
  output.has_elements |= tensor.size() > 0;
  if (!IsPlain(tensor.type())) output.several_numbers |= tensor.size() > 0;
  for (int64_t i = 0; i < tensor.size() && !output.several_numbers; ++i) {
    const double value = tensor.DoubleAt(i);
    if (!std::isfinite(value)) continue;
    output.several_numbers = output.number.value_or(value) != value;
    output.number = value;
  }
}

void OutputWatch::See(std::span<const Datum> outputs) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    Output& output = outputs_[i];
    const Datum& datum = outputs[i];
    SeeElements(datum.tensor, output);
    for (const Tensor& item : datum.sequence) SeeElements(item, output);
    if (runs_ == 0) output.first = datum;
    output.several_results = output.several_results || datum.tensor != output.first.tensor ||
                             datum.sequence != output.first.sequence;
    if (output.several_results) output.first = {};
  }
  ++runs_;
}

std::vector<UnvariedOutput> OutputWatch::Unvaried() const {
  std::vector<UnvariedOutput> unvaried;
  for (const Output& output : outputs_) {
    if (runs_ == 0 || (output.several_numbers && (output.several_results || runs_ == 1))) continue;
    unvaried.push_back({output.name, !output.has_elements     ? "empty"
                                     : output.several_numbers ? "the same"
                                     : output.number          ? StrCat(*output.number)
                                                              : "NaN or infinite"});
  }
  return unvaried;
}

}  // namespace graphweld
