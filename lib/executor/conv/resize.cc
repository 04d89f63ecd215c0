// Nearest and linear Resize of the spatial axes, with the Add that follows it in a feature pyramid.
#include <algorithm>
#include <optional>
#include <vector>

#include "executor/conv/families.h"
#include "executor/conv/layer.h"
#include "kernels/image.h"
#include "ops/nn/resampling.h"
#include "support/integers.h"

namespace graphweld {
namespace {

using kernels::Sample;

std::optional<std::vector<Sample>> SamplesOf(const ResampledAxis& axis) {
  if (axis.taps > 2 || !axis.extrapolated.empty()) return {};
  std::vector<Sample> samples;
  for (int64_t i = 0; i < axis.output; ++i) {
    const int64_t low = i * axis.taps, high = low + axis.taps - 1;
    const bool blends = high != low && axis.weights[high] != 0;
    if (blends && axis.weights[low] == 0) {
      samples.push_back({axis.positions[high], axis.positions[high], 0});
    } else {
      samples.push_back(
          {axis.positions[low], axis.positions[high], blends ? static_cast<float>(axis.weights[high]) : 0});
    }
  }
  return samples;
}

}  // namespace

bool LowerResize(Lowering& lowering, const Node& node) {
  if (!(node.Is("Resize") || node.Is("Upsample")) || !IsImage(node.input(0))) return false;
  const auto is_known = [](const Value* value) { return value == nullptr || value->is_constant(); };
  if (!std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known)) return false;
  const Dims dims = DimsOf(*node.input(0));
  const std::vector<ResampledAxis> axes = ResamplingOf(Op(node), dims);
  const ResampledAxis height = axes.size() == 4 ? axes[2] : ResampledAxis{1, 1, 1, {0}, {1}};
  const std::optional<std::vector<Sample>> rows = SamplesOf(height), columns = SamplesOf(axes.back());
  if (!axes[0].IsIdentity() || !axes[1].IsIdentity() || !rows || !columns) return false;

  const Value* result = node.output();
  Pixels addend;
  if (const Value* summand = SummandOf(lowering, *result)) {
    lowering.Absorb(*result->SoleUser());
    addend = ReadPixels(lowering, *summand);
    result = result->SoleUser()->output();
  }
  const Pixels input = ReadPixels(lowering, *node.input(0)), output = WritePixels(lowering, *result);
  const kernels::Window window = {{height.input, height.output}, {axes.back().input, axes.back().output}};
  const bool nearest = height.taps == 1 && axes.back().taps == 1;
  const auto resample = kernels::ImageKernelsFor(lowering.target()).resample;
  lowering.Emit(addend.view ? "resize+add" : "resize", [=](ThreadPool& pool) {
    const kernels::Resampling resampling = {
        {window, dims[1], input.data(), input.stride, output.data(), output.stride},
        rows->data(),
        columns->data(),
        nearest,
        addend.data(),
        addend.stride};
    pool.ParallelRanges(dims[0] * window.height.output, CeilDiv(16 << 10, window.width.output * dims[1]),
                        [&](int64_t begin, int64_t end, int) { resample(resampling, begin, end); });
  });
  return true;
}

}  // namespace graphweld
