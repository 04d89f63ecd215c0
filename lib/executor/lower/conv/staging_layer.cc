// The first convolution of a network: three colours, or one channel of sound.
#include <algorithm>

#include "executor/lower/conv/convolution.h"
#include "kernels/conv/image.h"

namespace graphweld {
namespace {

constexpr int64_t kMostChannels = 8;

// The pixels of a row that the windows cover, from the first of the padding on.
int64_t PaddedWidth(const kernels::WindowAxis& width) {
  return (width.output - 1) * width.stride + width.taps;
}

LayerShape StagingShape(const LayerShape& reader) {
  const kernels::WindowAxis &height = reader.window.height, &width = reader.window.width;
  return {reader.batch,
          reader.channels,
          reader.channels,
          {{.input = height.input, .output = height.input},
           {.input = width.input, .output = PaddedWidth(width)}}};
}

class StagingLayer : public ImageLayer {
 public:
  StagingLayer(Lowering& lowering, const Convolution& convolution)
      : ImageLayer(StagingShape(convolution.shape), "stage"),
        kernels_(kernels::ImageKernelsFor(lowering.target())) {
    const Value& input = *convolution.input;
    const AxisOrder last = ChannelsLast(input.type.rank());
    planar_ = !lowering.Peek(input).IsDense(last);
    input_ = planar_ ? lowering.ReadDense(input) : lowering.Read(input, last);
    const kernels::WindowAxis& width = convolution.shape.window.width;
    before_ = std::clamp<int64_t>(width.pad, 0, PaddedWidth(width));
    skipped_ = std::clamp<int64_t>(-width.pad, 0, width.input);
    copied_ = std::min(width.input - skipped_, PaddedWidth(width) - before_);
  }

  void RunBand(const Band& band, int) const override {
    const kernels::Window& window = shape().window;
    const int64_t channels = shape().channels, row_floats = window.width.output * channels;
    const float* image = input_.data() + band.image * channels * window.InputPixels();
    for (int64_t row = 0; row < band.images.window.height.output; ++row) {
      const int64_t pixel = (band.first_row + row) * window.width.input + skipped_;
      float* const start = band.images.output + row * row_floats;
      float* const to = std::fill_n(start, before_ * channels, 0.0f);
      if (planar_) {
        kernels::StridedRows planes[kMostChannels];
        for (int64_t c = 0; c < channels; ++c) planes[c].data = image + c * window.InputPixels() + pixel;
        kernels_.interleave(planes, channels, 1, copied_, to, 0);
      } else {
        std::copy_n(image + pixel * channels, copied_ * channels, to);
      }
      std::fill(to + copied_ * channels, start + row_floats, 0.0f);
    }
  }

 private:
  const kernels::ImageKernels& kernels_;
  View input_;
  bool planar_ = false;
  int64_t before_ = 0;   // Pixels of padding,
  int64_t skipped_ = 0;  // or of the input that no window reaches.
  int64_t copied_ = 0;
};

}  // namespace

bool WantsStaging(const Convolution& convolution) {
  const kernels::WindowAxis& width = convolution.shape.window.width;
  return convolution.groups == 1 && convolution.shape.channels <= kMostChannels && width.taps > 1 &&
         width.dilation == 1 && width.pad < width.taps && width.stride <= width.taps;
}

LayerPointer MakeStagingLayer(Lowering& lowering, const Convolution& convolution) {
  return std::make_shared<StagingLayer>(lowering, convolution);
}

Convolution AfterStaging(Convolution convolution) {
  kernels::WindowAxis& width = convolution.shape.window.width;
  width.input = PaddedWidth(width);
  width.pad = 0;
  return convolution;
}

}  // namespace graphweld
