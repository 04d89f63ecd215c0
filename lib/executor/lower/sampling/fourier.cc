// DFT and STFT. Each lane of a vector transforms a signal of its own, so any length takes the same code.
//
// They compute in double. In float, the faint bins of a steady signal often cancel to exactly zero, and a
// vocoder that takes their phase as atan(imaginary / real) then gives NaN.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "executor/lower/sampling/families.h"
#include "kernels/sampling/sampling.h"
#include "ops/nn/signal.h"
#include "ops/reference/broadcast.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// A worker's scratch memory is 256 bytes for each position, with AVX-512.
constexpr int64_t kLongestTransform = 1 << 18;

// Signals [outer][inner] in a dense tensor whose last axis has their real, and perhaps imaginary, parts.
// The strides count complex numbers.
struct Signals {
  float* At(int64_t outer, int64_t inner) const {
    return view.data() + (outer * outer_stride + inner * inner_stride) * parts;
  }

  View view;
  int64_t parts, length, step, outer_stride, inner_stride;
};

struct FourierStep {
  // An inverse transform is a forward one between exchanges of the real and the imaginary parts.
  int64_t real_lanes() const { return inverse ? kernels->lanes : 0; }
  int64_t imaginary_lanes() const { return kernels->lanes - real_lanes(); }

  // `lane` is zeroed.
  void Load(const float* from, double* lane) const {
    const int64_t pair = 2 * kernels->lanes, step = in.step * in.parts;
    double *const real = lane + real_lanes(), *const imaginary = lane + imaginary_lanes();
    const float* const weights = window.data();
    for (int64_t k = 0, count = std::min(length, in.length); k < count; ++k, from += step) {
      const double weight = weights ? weights[k] : 1;
      real[k * pair] = from[0] * weight;
      if (in.parts == 2) imaginary[k * pair] = from[1] * weight;
    }
  }

  void Store(const double* lane, float* to) const {
    const int64_t pair = 2 * kernels->lanes, step = out.step * out.parts;
    const double *const real = lane + real_lanes(), *const imaginary = lane + imaginary_lanes();
    const double scale = inverse ? 1 / static_cast<double>(length) : 1;
    for (int64_t k = 0; k < out.length; ++k, to += step) {
      to[0] = static_cast<float>(real[k * pair] * scale);
      to[1] = static_cast<float>(imaginary[k * pair] * scale);
    }
  }

  void operator()(ThreadPool& pool) const {
    constexpr int64_t kPositionsPerTask = 128;
    const int64_t lanes = kernels->lanes, doubles = 2 * lanes * length;
    pool.ParallelRanges(
        CeilDiv(count, lanes), kPositionsPerTask / length, [&](int64_t begin, int64_t end, int worker) {
          auto* const signals = scratch.For<double>(worker);
          for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
            const int64_t last = std::min(first + lanes, count);
            std::fill_n(signals, doubles, 0.0);
            for (int64_t i = first; i < last; ++i) Load(in.At(i / inner, i % inner), signals + (i - first));
            const double* spectra = kernels->fourier(length, roots, signals, signals + doubles);
            for (int64_t i = first; i < last; ++i) Store(spectra + (i - first), out.At(i / inner, i % inner));
          }
        });
  }

  Signals in, out;
  int64_t count, inner;  // Signals in all, and along their inner axis.
  int64_t length;        // Of the transform. A shorter signal is filled up with zeros.
  View window;
  bool inverse = false;
  const kernels::SamplingKernels* kernels = nullptr;
  const double* roots = nullptr;
  Scratch scratch;
};

void EmitFourier(Lowering& lowering, const char* kernel, FourierStep step) {
  auto* const roots = reinterpret_cast<double*>(lowering.AllocateWeights(4 * step.length));
  for (int64_t k = 0; k < step.length; ++k) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(step.length);
    roots[2 * k] = std::cos(angle);
    roots[2 * k + 1] = std::sin(angle);
  }
  step.roots = roots;
  step.kernels = &kernels::SamplingKernelsFor(lowering.target());
  step.scratch = lowering.ScratchPerWorker(4 * step.kernels->lanes * step.length * sizeof(double));
  lowering.Emit(kernel, std::move(step));
}

Signals SignalsAlong(const View& view, int axis) {
  const AxisLayout layout(Dims(view.dims.begin(), view.dims.end() - 1), axis);
  return {view, view.dims.back(), layout.length, layout.inner, layout.length * layout.inner, 1};
}

}  // namespace

bool LowerDft(Lowering& lowering, const Node& node) {
  if (!node.Is("DFT") || !IsFloat32(node.input(0)) || IsRealInverse(Op(node))) return false;
  const Op op(node);
  const Value& x = *node.input(0);
  const std::optional<int> axis = DftAxis(op, x.type.rank());
  const int64_t length = axis ? DftLength(op, x.type.dim(*axis)).constant().value_or(0) : 0;
  if (length < 1 || length > kLongestTransform) return false;
  const Signals in = SignalsAlong(lowering.ReadDense(x), *axis);
  EmitFourier(lowering, "dft",
              {.in = in,
               .out = SignalsAlong(lowering.WriteDense(*node.output()), *axis),
               .count = in.view.size() / (in.length * in.parts),
               .inner = in.step,
               .length = length,
               .inverse = op.Int("inverse") != 0});
  return true;
}

bool LowerStft(Lowering& lowering, const Node& node) {
  if (!node.Is("STFT") || !IsFloat32(node.input(0))) return false;
  const Op op(node);
  const Dims signal = DimsOf(*node.input(0)), spectra = DimsOf(*node.output());
  const Value* window = node.input(2);
  const int64_t given = node.input(3) ? op.FindInt("frame_length").value_or(0) : signal[1];
  // A frame_length that is not known yet might not be the window's.
  const int64_t length = window && (given > 0 || !node.input(3)) ? DimsOf(*window)[0] : given;
  const std::optional<int64_t> hop = op.FindInt("frame_step");
  if (!hop || length < 1 || length > std::min(signal[1], kLongestTransform)) return false;
  const int64_t frames = spectra[1], bins = spectra[2];
  EmitFourier(lowering, "stft",
              {.in = {lowering.ReadDense(*node.input(0)), signal.size() == 2 ? 1 : signal[2], length, 1,
                      signal[1], *hop},
               .out = {lowering.WriteDense(*node.output()), 2, bins, 1, frames * bins, bins},
               .count = signal[0] * frames,
               .inner = frames,
               .length = length,
               .window = window ? lowering.ReadDense(*window) : View()});
  return true;
}

}  // namespace graphweld
