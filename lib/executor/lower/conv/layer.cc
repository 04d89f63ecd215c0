#include "executor/lower/conv/layer.h"

#include <algorithm>

#include "support/integers.h"
#include "support/text.h"

namespace graphweld {

using kernels::WindowAxis;
using kernels::WindowedImages;

std::string LayerShape::ToString() const {
  const WindowAxis &height = window.height, &width = window.width;
  return StrCat(height.taps, "x", width.taps, " s", height.stride, "x", width.stride, " d", height.dilation,
                "x", width.dilation, " ", batch, "x", height.output, "x", width.output, " ", channels, "->",
                filters);
}

void ImageLayer::Run(ThreadPool& pool, const WindowedImages& images) const {
  constexpr int64_t kGrain = 32 << 10;  // Taps that take about two microseconds.
  const WindowAxis &height = shape_.window.height, &width = shape_.window.width;
  const int64_t grain = CeilDiv(kGrain, width.output * shape_.filters * shape_.window.Taps());
  pool.ParallelRanges(shape_.OutputRows(), grain, [&](int64_t first, int64_t last, int worker) {
    ForEachImage(height.output, first, last, [&](int64_t image, int64_t begin, int64_t end) {
      const float* input =
          images.InputImage(image) + FirstInputRow(height, begin) * width.input * images.input_stride;
      float* output = images.output + (image * height.output + begin) * width.output * images.output_stride;
      RunBand(BandOf(shape_, image, begin, end, input, images.input_stride, output, images.output_stride),
              worker);
    });
  });
}

bool IsImage(const Value* value) {
  return IsFloat32(value) && (value->type.rank() == 3 || value->type.rank() == 4);
}

Pixels ReadPixels(Lowering& lowering, const Value& value) {
  return Pixels(lowering.ReadRows(value, ChannelsLast(value.type.rank())));
}

Pixels WritePixels(Lowering& lowering, const Value& value) {
  return Pixels(lowering.WriteRows(value, ChannelsLast(value.type.rank())));
}

Pixels TemporaryOutput(Lowering& lowering, const LayerShape& shape) {
  const Dims dims = {shape.batch, shape.filters, shape.window.height.output, shape.window.width.output};
  return Pixels(lowering.Temporary(dims, ElementType::kFloat32, ChannelsLast(4)));
}

int64_t FirstInputRow(const WindowAxis& height, int64_t begin) {
  return std::clamp<int64_t>(height.Start(begin), 0, height.input);
}

int64_t EndInputRow(const WindowAxis& height, int64_t end) {
  return std::clamp<int64_t>(height.Start(end - 1) + height.Span(), 0, height.input);
}

Band BandOf(const LayerShape& shape, int64_t image, int64_t begin, int64_t end, const float* input,
            int64_t input_stride, float* output, int64_t output_stride) {
  Band band = {{shape.window, shape.channels, input, input_stride, output, output_stride}, image, begin};
  const WindowAxis& whole = shape.window.height;
  WindowAxis& height = band.images.window.height;
  height.input = EndInputRow(whole, end) - FirstInputRow(whole, begin);
  height.output = end - begin;
  height.pad = FirstInputRow(whole, begin) - whole.Start(begin);
  return band;
}

void EmitLayer(Lowering& lowering, const LayerPointer& layer, const Pixels& input, const Pixels& output) {
  lowering.Emit(layer->name(), [=](ThreadPool& pool) {
    const LayerShape& shape = layer->shape();
    layer->Run(pool,
               {shape.window, shape.channels, input.data(), input.stride, output.data(), output.stride});
  });
}

}  // namespace graphweld
