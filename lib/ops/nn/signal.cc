// Fourier transforms, their windows and the mel filter bank.
#include "ops/nn/signal.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

#include "ops/nn/arithmetic.h"
#include "ops/nn/operands.h"
#include "ops/reference/broadcast.h"
#include "ops/schema/families.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Complex = std::complex<double>;

// Cooley and Tukey's recursion over the smallest factor; a prime length is summed directly.
class Fourier {
 public:
  explicit Fourier(int64_t length) : length_(length) {
    Require(length > 0, "a transform cannot have length ", length);
    ZeroDoubles({length, 8});  // Refuses a length whose buffers would be too large.
    for (int64_t k = 0; k < length; ++k) {
      roots_.push_back(
          std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(length)));
    }
  }

  std::vector<Complex> Forward(const std::vector<Complex>& signal) const {
    std::vector<Complex> spectrum(length_);
    Transform(signal.data(), 1, spectrum.data());
    return spectrum;
  }

  std::vector<Complex> Inverse(const std::vector<Complex>& spectrum) const {
    std::vector<Complex> signal = Forward(spectrum);
    std::reverse(signal.begin() + 1, signal.end());
    for (Complex& x : signal) x /= static_cast<double>(length_);
    return signal;
  }

 private:
  // Of every `stride`-th element.
  void Transform(const Complex* in, int64_t stride, Complex* out) const {
    const int64_t n = length_ / stride;
    *out = *in;
    if (n == 1) return;
    int64_t radix = 2;
    while (n % radix != 0) radix = radix * radix > n ? n : radix + 1;
    const int64_t part = n / radix;
    for (int64_t r = 0; r < radix; ++r) Transform(in + r * stride, stride * radix, out + r * part);
    std::vector<Complex> column(radix);
    for (int64_t k = 0; k < part; ++k) {
      for (int64_t r = 0; r < radix; ++r) column[r] = out[r * part + k];
      for (int64_t bin = k; bin < n; bin += part) {
        out[bin] = 0;
        for (int64_t r = 0; r < radix; ++r) out[bin] += column[r] * roots_[r * bin % n * stride];
      }
    }
  }

  int64_t length_;
  std::vector<Complex> roots_;
};

// The last axis holds a real number, or a real and an imaginary part.
Complex ComplexAt(const Tensor& tensor, int64_t index) {
  if (tensor.dims().back() == 1) return tensor.DoubleAt(index);
  return {tensor.DoubleAt(2 * index), tensor.DoubleAt(2 * index + 1)};
}

void SetComplex(Tensor& tensor, int64_t index, Complex value) {
  tensor.SetDouble(index * tensor.dims().back(), value.real());
  if (tensor.dims().back() == 2) tensor.SetDouble(2 * index + 1, value.imag());
}

void RequireComplexAxis(const Expr& last) {
  Require(!ProvenLess(last, 1) && !ProvenLess(2, last), "the last axis must have length 1 or 2");
}

// A parameter with one element; an unknown where its value is not known.
Expr ScalarParameter(const Op& op, std::string_view name) {
  const std::optional<Shape> value = op.FindExprs(name);
  Require(!value || value->size() == 1, name, " needs exactly one element");
  return value ? value->front() : Expr::Unknown();
}

void InferDft(Inference& op) {
  std::optional<Shape> shape = op.input(0).shape;
  if (shape) {
    RequireComplexAxis(op.input(0).dim(-1));
    if (const std::optional<int> axis = DftAxis(op, op.input(0).rank())) {
      const Expr length = DftLength(op, (*shape)[*axis]);
      (*shape)[*axis] = op.Int("onesided") != 0 && !IsRealInverse(op) ? FloorDiv(length, 2) + 1 : length;
    } else {
      std::ranges::generate(*shape, [] { return Expr::Unknown(); });
    }
    shape->back() = IsRealInverse(op) ? 1 : 2;
  }
  op.Set(0, op.input(0).element, shape);
}

void EvaluateDft(Evaluation& op) {
  const Tensor& x = op.input(0);
  Tensor y(x.type(), op.InferredDims());
  const int axis = DftAxis(op, x.rank()).value();
  const AxisLayout from(Dims(x.dims().begin(), x.dims().end() - 1), axis),
      to(Dims(y.dims().begin(), y.dims().end() - 1), axis);
  const int64_t length = DftLength(op, from.length).constant().value_or(0);
  const Fourier fourier(length);
  const bool inverse = op.Int("inverse") != 0, mirrored = IsRealInverse(op);
  for (int64_t line = 0; line < from.outer * from.inner; ++line) {
    const int64_t outer = line / from.inner, inner = line % from.inner;
    std::vector<Complex> values(length);
    for (int64_t k = 0; k < std::min(length, from.length); ++k)
      values[k] = ComplexAt(x, from.Offset(outer, k, inner));
    for (int64_t k = length / 2 + 1; mirrored && k < length; ++k) values[k] = std::conj(values[length - k]);
    values = inverse ? fourier.Inverse(values) : fourier.Forward(values);
    for (int64_t k = 0; k < to.length; ++k) SetComplex(y, to.Offset(outer, k, inner), values[k]);
  }
  op.Set(0, y);
}

// A signal without the axis of complex parts is real.
Shape SignalShape(const Inference& op) {
  if (op.input(0).rank() != 2) return ShapeOfRank(op, 0, 3);
  return {op.input(0).dim(0), op.input(0).dim(1), 1};
}

void InferStft(Inference& op) {
  const Shape signal = SignalShape(op);
  RequireComplexAxis(signal[2]);
  const Expr step = ScalarParameter(op, "frame_step");
  Require(!ProvenLess(step, 1), "frame_step must be positive");
  Expr length = op.HasInput(3)   ? ScalarParameter(op, "frame_length")
                : op.HasInput(2) ? Expr::Unknown()
                                 : signal[1];
  if (op.HasInput(2))
    length = Agree(ShapeOfRank(op, 2, 1)[0], length, "the lengths of the window and the frame");
  const Expr bins = op.Int("onesided") != 0 ? FloorDiv(length, 2) + 1 : length;
  op.Set(0, op.input(0).element, Shape{signal[0], FloorDiv(signal[1] - length, step) + 1, bins, 2});
}

void EvaluateStft(Evaluation& op) {
  Tensor y(op.input(0).type(), op.InferredDims());
  const Dims& dims = op.input(0).dims();
  const Tensor x = dims.size() == 2 ? op.input(0).Reshaped({dims[0], dims[1], 1}) : op.input(0);
  const int64_t length = op.HasInput(2) ? op.input(2).size() : op.FindInt("frame_length").value_or(dims[1]);
  const int64_t step = op.Int("frame_step"), frames = y.dims()[1], bins = y.dims()[2];
  const Fourier fourier(length);
  std::vector<Complex> frame(length);
  for (int64_t f = 0; f < dims[0] * frames; ++f) {
    for (int64_t k = 0; k < length; ++k) {
      frame[k] = ComplexAt(x, f / frames * dims[1] + f % frames * step + k) *
                 (op.HasInput(2) ? op.input(2).DoubleAt(k) : 1);
    }
    const std::vector<Complex> spectrum = fourier.Forward(frame);
    for (int64_t k = 0; k < bins; ++k) SetComplex(y, f * bins + k, spectrum[k]);
  }
  op.Set(0, y);
}

ElementType OutputDataType(const Op& op) {
  const std::optional<ElementType> type = ElementTypeFromNumber(op.Int("output_datatype"));
  Require(type && IsPlain(*type), "output_datatype is no numeric type");
  return *type;
}

void InferWindow(Inference& op) { op.Set(0, OutputDataType(op), Shape{ScalarParameter(op, "size")}); }

void InferMelWeightMatrix(Inference& op) {
  op.Set(0, OutputDataType(op),
         Shape{FloorDiv(ScalarParameter(op, "dft_length"), 2) + 1, ScalarParameter(op, "num_mel_bins")});
}

// Triangles whose corners are evenly spaced in mel, and rounded down to bins of the spectrum.
void EvaluateMelWeightMatrix(Evaluation& op) {
  Tensor y(OutputDataType(op), op.InferredDims());
  const int64_t bins = y.dims()[0], filters = y.dims()[1];
  const auto mel = [&](const char* edge) { return 2595 * std::log10(1 + op.Float(edge) / 700); };
  const double low = mel("lower_edge_hertz"),
               step = (mel("upper_edge_hertz") - low) / static_cast<double>(filters + 2);
  const auto corner = [&](int64_t i) {
    const double hertz = 700 * (std::pow(10, (low + static_cast<double>(i) * step) / 2595) - 1);
    const double bin = std::floor((op.Float("dft_length") + 1) * hertz / op.Float("sample_rate"));
    Require(bin >= 0 && bin < static_cast<double>(bins), "the edges lie outside the spectrum");
    return static_cast<int64_t>(bin);
  };
  for (int64_t i = 0; i < filters; ++i) {
    const int64_t left = corner(i), peak = corner(i + 1), right = corner(i + 2);
    for (int64_t bin = left; bin <= right; ++bin) {
      const auto foot = static_cast<double>(bin < peak ? left : right);
      y.SetDouble(
          bin * filters + i,
          bin == peak ? 1 : std::abs((static_cast<double>(bin) - foot) / (static_cast<double>(peak) - foot)));
    }
  }
  op.Set(0, y);
}

constexpr Operator kSignalOperators[] = {
    {"BlackmanWindow", 0, InferWindow},
    {"DFT", 0, InferDft, EvaluateDft},
    {"HammingWindow", 0, InferWindow},
    {"HannWindow", 0, InferWindow},
    {"MelWeightMatrix", 0, InferMelWeightMatrix, EvaluateMelWeightMatrix},
    {"STFT", 0, InferStft, EvaluateStft},
};

}  // namespace

std::optional<int> DftAxis(const Op& op, int rank) {
  const std::optional<int64_t> stated = op.opset() >= 20 && !op.Has("axis") ? -2 : op.FindInt("axis");
  if (!stated) return std::nullopt;
  const int axis = NormalizeAxis(*stated, rank);
  Require(axis < rank - 1, "the last axis holds the complex parts, and cannot be transformed");
  return axis;
}

bool IsRealInverse(const Op& op) { return op.Int("inverse") != 0 && op.Int("onesided") != 0; }

Expr DftLength(const Op& op, const Expr& given) {
  if (op.Has("dft_length")) return ScalarParameter(op, "dft_length");
  return IsRealInverse(op) ? 2 * (given - 1) : given;
}

OperatorFamily SignalOperators() { return kSignalOperators; }

}  // namespace graphweld
