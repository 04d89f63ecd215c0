// Each thread takes a range of the last layer's rows and pulls what they need through the chain. Rows that
// two strips share are kept; only those at the start of a thread's range are computed twice.
#include "executor/lower/conv/strips.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/target.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

using kernels::WindowAxis;

constexpr int64_t kLineFloats = 16;

// Pixels between layers begin on a cache line, unless they are so small that the gaps would cost more.
int64_t PixelStride(const LayerShape& shape) {
  return shape.filters > 2 * kLineFloats ? RoundUp(shape.filters, kLineFloats / 2) : shape.filters;
}

int64_t RowFloats(const LayerShape& shape) { return shape.window.width.output * PixelStride(shape); }

// The start of a layer's buffer in a worker's scratch memory: which of its output rows follow.
struct alignas(64) HeldRows {
  int64_t begin;
  int64_t end;
  float* data() { return reinterpret_cast<float*>(this + 1); }
};

class Strips {
 public:
  Strips(std::vector<LayerPointer> layers, int64_t cache_bytes) : layers_(std::move(layers)) {
    const int64_t rows = layers_.back()->shape().window.height.output;
    while (strip_rows_ < rows && BusyBytes(strip_rows_ + 1) <= cache_bytes) ++strip_rows_;
    // The first strip finds nothing kept, so what it needs grows from layer to layer.
    offsets_.resize(layers_.size() - 1);
    int64_t needed = strip_rows_;
    for (size_t i = layers_.size() - 1; i-- > 0;) {
      needed = InputRows(i + 1, needed);
      offsets_[i] = scratch_bytes_;
      scratch_bytes_ +=
          RoundUp(sizeof(HeldRows) + needed * RowFloats(Shape(i)) * sizeof(float), alignof(HeldRows));
    }
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }
  const LayerShape& Shape(size_t layer) const { return layers_[layer]->shape(); }
  const LayerShape& LastShape() const { return layers_.back()->shape(); }

  void Run(const Pixels& input, const Pixels& output, int64_t image, int64_t begin, int64_t end,
           std::byte* scratch, int worker) const {
    for (int64_t offset : offsets_) new (scratch + offset) HeldRows{0, 0};
    const kernels::Window& window = LastShape().window;
    const int64_t strips = CeilDiv(end - begin, strip_rows_);
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t first = begin + (end - begin) * strip / strips;
      const int64_t last = begin + (end - begin) * (strip + 1) / strips;
      float* to =
          output.data() + (image * window.OutputPixels() + first * window.width.output) * output.stride;
      Produce({input, image, scratch, worker}, layers_.size() - 1, first, last, to, output.stride);
    }
  }

 private:
  struct Pass {
    const Pixels& input;
    int64_t image;
    std::byte* scratch;
    int worker;
  };

  int64_t InputRows(size_t layer, int64_t rows) const {
    const WindowAxis& height = Shape(layer).window.height;
    return std::min(height.input, (rows - 1) * height.stride + height.Span());
  }

  // What the buffers hold for strips of `rows` rows, after the first.
  int64_t BusyBytes(int64_t rows) const {
    int64_t floats = 0;
    for (size_t i = layers_.size() - 1; i-- > 0;) {
      floats += InputRows(i + 1, rows) * RowFloats(Shape(i));
      rows *= Shape(i + 1).window.height.stride;
    }
    return floats * int64_t{sizeof(float)};
  }

  // Makes the layer's buffer begin with its output rows [begin, end).
  const float* Hold(const Pass& pass, size_t layer, int64_t begin, int64_t end) const {
    HeldRows& held = *reinterpret_cast<HeldRows*>(pass.scratch + offsets_[layer]);
    const int64_t row = RowFloats(Shape(layer)), kept = std::max<int64_t>(0, held.end - begin);
    if (kept > 0)
      std::memmove(held.data(), held.data() + (begin - held.begin) * row, kept * row * sizeof(float));
    if (begin + kept < end) {
      Produce(pass, layer, begin + kept, end, held.data() + kept * row, PixelStride(Shape(layer)));
    }
    held = {begin, end};
    return held.data();
  }

  void Produce(const Pass& pass, size_t layer, int64_t begin, int64_t end, float* to,
               int64_t to_stride) const {
    const LayerShape& shape = Shape(layer);
    const kernels::Window& window = shape.window;
    const int64_t first = FirstInputRow(window.height, begin);
    const int64_t stride = layer == 0 ? pass.input.stride : PixelStride(Shape(layer - 1));
    const float* from =
        layer == 0
            ? pass.input.data() + (pass.image * window.InputPixels() + first * window.width.input) * stride
            : Hold(pass, layer - 1, first, EndInputRow(window.height, end));
    layers_[layer]->RunBand(BandOf(shape, pass.image, begin, end, from, stride, to, to_stride), pass.worker);
  }

  std::vector<LayerPointer> layers_;
  int64_t strip_rows_ = 1;
  std::vector<int64_t> offsets_;  // Of each buffer in the scratch memory.
  int64_t scratch_bytes_ = 0;
};

}  // namespace

bool WantsStrips(const LayerShape& producer, int threads) {
  const int64_t bytes = producer.window.OutputPixels() * producer.filters * int64_t{sizeof(float)};
  const int64_t sharers = CeilDiv(threads, producer.batch);
  // With fewer rows to a thread, too many of them would be computed twice.
  return bytes / sharers > kernels::Level2CacheBytes() / 3 && producer.window.height.output >= 14 * sharers;
}

void EmitStrips(Lowering& lowering, std::vector<LayerPointer> layers, const Pixels& input,
                const Pixels& output) {
  std::vector<std::string> names;
  for (const LayerPointer& layer : layers) names.push_back(layer->name());
  const std::string name = Join(names, ">");
  constexpr int64_t kCacheShares[] = {4, 8, 2};
  const size_t choice = lowering.Choose(StrCat("strips ", name, " ", layers.back()->shape().ToString()),
                                        {"a quarter of L2", "an eighth of L2", "half of L2"});
  const Strips strips(std::move(layers), kernels::Level2CacheBytes() / kCacheShares[choice]);
  const Scratch scratch = lowering.ScratchPerWorker(strips.scratch_bytes());
  lowering.Emit(name, [=](ThreadPool& pool) {
    const LayerShape& shape = strips.LastShape();
    const int64_t rows = shape.OutputRows();
    const int64_t ranges =
        shape.batch % pool.threads() == 0 ? shape.batch : std::min<int64_t>(pool.threads(), rows);
    pool.ParallelFor(ranges, [&](int64_t range, int worker) {
      ForEachImage(shape.window.height.output, rows * range / ranges, rows * (range + 1) / ranges,
                   [&](int64_t image, int64_t begin, int64_t end) {
                     strips.Run(input, output, image, begin, end, scratch.For<std::byte>(worker), worker);
                   });
    });
  });
}

}  // namespace graphweld
