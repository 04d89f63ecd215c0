// A layer maps channels-last images to others through a sliding window. It can compute them whole, on all
// threads, or a band of rows at a time, which lets a chain of layers pass its rows through the cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "executor/lower/lowering.h"
#include "kernels/window.h"

namespace graphweld {

struct LayerShape {
  int64_t batch = 1;
  int64_t channels = 0;  // Of the input.
  int64_t filters = 0;   // The output's channels.
  kernels::Window window;

  int64_t OutputRows() const { return batch * window.height.output; }
  int64_t OutputPixels() const { return batch * window.OutputPixels(); }
  std::string ToString() const;  // "3x3 s1x1 d1x1 1x56x56 64->64"
};

// Some rows of one image, as images of their own whose padding is only the whole image's.
struct Band {
  kernels::WindowedImages images;
  int64_t image = 0;
  int64_t first_row = 0;  // Of the output, in its image.
};

class ImageLayer {
 public:
  ImageLayer(const LayerShape& shape, std::string name) : shape_(shape), name_(std::move(name)) {}
  virtual ~ImageLayer() = default;

  const LayerShape& shape() const { return shape_; }
  const std::string& name() const { return name_; }  // For reports.

  // Both ways give the same bits.
  virtual void Run(ThreadPool& pool, const kernels::WindowedImages& images) const;
  virtual void RunBand(const Band& band, int worker) const = 0;

 protected:
  // Among the output pixels of all images.
  int64_t FirstPixel(const Band& band) const {
    return (band.image * shape_.window.height.output + band.first_row) * shape_.window.width.output;
  }

 private:
  LayerShape shape_;
  std::string name_;
};

using LayerPointer = std::shared_ptr<const ImageLayer>;

// A channels-last value and the distance between its pixels.
struct Pixels {
  Pixels() = default;
  explicit Pixels(View rows)
      : view(std::move(rows)), stride(view.RowStride(ChannelsLast(view.rank())).value()) {}

  float* data() const { return view.data(); }

  View view;
  int64_t stride = 0;
};

// Whether the value is float32 and has one or two spatial axes.
bool IsImage(const Value* value);
Pixels ReadPixels(Lowering& lowering, const Value& value);
Pixels WritePixels(Lowering& lowering, const Value& value);
// The layer's output in memory of its own.
Pixels TemporaryOutput(Lowering& lowering, const LayerShape& shape);

// The output rows [begin, end) of an image. `input` points at the first input row that they read, which is
// FirstInputRow(height, begin), and `output` at row `begin`.
Band BandOf(const LayerShape& shape, int64_t image, int64_t begin, int64_t end, const float* input,
            int64_t input_stride, float* output, int64_t output_stride);
int64_t FirstInputRow(const kernels::WindowAxis& height, int64_t begin);
int64_t EndInputRow(const kernels::WindowAxis& height, int64_t end);

// Calls visit(image, begin, end) for each image's part of the rows [begin, end), counted through all images.
template <class Visit>
void ForEachImage(int64_t rows_per_image, int64_t begin, int64_t end, Visit visit) {
  for (int64_t image = begin / rows_per_image; image * rows_per_image < end; ++image) {
    const int64_t first = image * rows_per_image;
    visit(image, std::max<int64_t>(begin - first, 0), std::min(end - first, rows_per_image));
  }
}

// A step that runs one layer whole.
void EmitLayer(Lowering& lowering, const LayerPointer& layer, const Pixels& input, const Pixels& output);

}  // namespace graphweld
