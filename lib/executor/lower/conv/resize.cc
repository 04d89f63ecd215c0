// Nearest and linear Resize of the spatial axes, with the Add that follows it in a feature pyramid.
#include <algorithm>
#include <optional>
#include <vector>

#include "executor/lower/conv/families.h"
#include "executor/lower/conv/layer.h"
#include "executor/lower/product/epilogue.h"
#include "kernels/conv/image.h"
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

void EmitResampling(Lowering& lowering, const std::vector<Sample>& rows, const std::vector<Sample>& columns,
                    bool nearest, const Pixels& input, const Pixels& addend, const Pixels& output) {
  const Dims& dims = input.view.dims;
  const kernels::Window window = {{dims.size() == 4 ? dims[2] : 1, std::ssize(rows)},
                                  {dims.back(), std::ssize(columns)}};
  const auto resample = kernels::ImageKernelsFor(lowering.target()).resample;
  lowering.Emit(addend.view ? "resize+add" : "resize", [=](ThreadPool& pool) {
    const kernels::Resampling resampling = {
        {window, dims[1], input.data(), input.stride, output.data(), output.stride},
        rows.data(),
        columns.data(),
        nearest,
        addend.data(),
        addend.stride};
    pool.ParallelRanges(dims[0] * window.height.output, CeilDiv(16 << 10, window.width.output * dims[1]),
                        [&](int64_t begin, int64_t end, int) { resample(resampling, begin, end); });
  });
}

// An output of the graph is channels-first. So widen the rows, transpose the image while it is still small,
// and then blend whole rows of each plane.
void EmitIntoPlanes(Lowering& lowering, const std::vector<Sample>& rows, const std::vector<Sample>& columns,
                    bool nearest, const Pixels& input, const Value& result) {
  Dims dims = input.view.dims;
  dims[3] = std::ssize(columns);
  std::vector<Sample> same_rows(dims[2]);
  for (int64_t y = 0; y < dims[2]; ++y) same_rows[y] = {y, y, 0};
  const Pixels wide(lowering.Temporary(dims, ElementType::kFloat32, ChannelsLast(4)));
  EmitResampling(lowering, same_rows, columns, nearest, input, {}, wide);
  const View planes = lowering.Temporary(dims);
  lowering.EmitCopy(wide.view, planes);
  const auto rows_as_pixels = [](const View& view) {
    return Pixels(view.Reshaped({view.dims[0] * view.dims[1], view.dims[2], 1, view.dims[3]})
                      .value()
                      .Permuted(Dims{0, 3, 1, 2}));
  };
  EmitResampling(lowering, rows, {Sample()}, nearest, rows_as_pixels(planes), {},
                 rows_as_pixels(lowering.WriteDense(result)));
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

  Epilogue epilogue = {{node.output(), ChannelsLast(dims.size())}, dims[1]};
  MatchEpilogue(lowering, kernels::kFusesAddend, Views::kStop, epilogue);
  epilogue.Absorb(lowering);
  const Value* result = epilogue.result.value;
  const Pixels addend = epilogue.addend ? ReadPixels(lowering, *epilogue.addend.value) : Pixels();
  const Pixels input = ReadPixels(lowering, *node.input(0));
  const bool nearest = height.taps == 1 && axes.back().taps == 1;
  if (!addend.view && result->IsGraphOutput() && height.output >= 2 * height.input) {
    EmitIntoPlanes(lowering, *rows, *columns, nearest, input, *result);
  } else {
    EmitResampling(lowering, *rows, *columns, nearest, input, addend, WritePixels(lowering, *result));
  }
  return true;
}

}  // namespace graphweld
