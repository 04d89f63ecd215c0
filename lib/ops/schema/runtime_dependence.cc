#include "ops/schema/runtime_dependence.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <unordered_map>

#include "ops/nn/resampling.h"
#include "ops/nn/window.h"
#include "ops/schema/op.h"
#include "ops/schema/parameters.h"
#include "support/error.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

// A node with what is known of its operands.
class Operands : public Op {
 public:
  Operands(const Node& node, std::span<const Datum> values) : Op(node), values_(values) {}

  Tensor Known(int index) const override {
    return index < std::ssize(values_) ? values_[index].tensor : Op::Known(index);
  }
  const Type& type(int index = 0) const { return node().inputs.at(index)->type; }
  bool HasIntegers() const { return IsInteger(type().element); }
  bool IsEmpty() const { return type().shape && std::ranges::count(*type().shape, Expr(0)) > 0; }
  bool IsSet(std::string_view flag) const { return FindInt(flag).value_or(0) != 0; }
  bool IsRead(int output) const { return HasOutput(output) && !node().output(output)->uses.empty(); }

  // Whether the operand is known, and has such an element.
  template <typename Predicate>
  bool Holds(int index, const Predicate& predicate) const {
    const Tensor tensor = Known(index);
    for (int64_t i = 0; IsNumeric(tensor.type()) && i < tensor.size(); ++i) {
      if (predicate(tensor.DoubleAt(i))) return true;
    }
    return false;
  }
  bool HoldsNan(int index = 0) const {
    return Holds(index, [](double x) { return std::isnan(x); });
  }
  bool HoldsNonFinite(int index = 0) const {
    return Holds(index, [](double x) { return !std::isfinite(x); });
  }

 private:
  std::span<const Datum> values_;
};

RuntimeDependence OverValues(bool disputed) {
  return disputed ? RuntimeDependence::kValues : RuntimeDependence::kNone;
}
RuntimeDependence OverShape(bool disputed) {
  return disputed ? RuntimeDependence::kShape : RuntimeDependence::kNone;
}

bool FitsInteger(double value, ElementType type) {
  const double end = std::ldexp(1.0, BitsOf(type) - (IsUnsigned(type) ? 0 : 1));
  return value < end && std::trunc(value) >= (IsUnsigned(type) ? 0 : -end);
}

// Whether a runtime gets the same whether it computes in the integer type or in double precision.
bool IsExactInteger(double value, ElementType type) {
  return FitsInteger(value, type) && std::abs(value) <= 0x1p53;
}

// The standard gives NaN no place in an order.
RuntimeDependence OrderDispute(const Operands& op) { return OverValues(op.HoldsNan()); }

// Runtimes differ in where an infinity among the operands turns into NaN.
RuntimeDependence InfinityDispute(const Operands& op) {
  return OverValues(op.HoldsNonFinite(0) || op.HoldsNonFinite(1));
}

// A float outside the integer type's range has no defined result.
RuntimeDependence CastDispute(const Operands& op) {
  const ElementType target = op.node().op == "CastLike"
                                 ? op.type(1).element
                                 : ElementTypeFromNumber(op.Int("to")).value_or(ElementType::kUnknown);
  const bool from_real = IsFloat(op.type().element) || IsNarrowFloat(op.type().element);
  // ONNX Runtime rounds to a narrow integer, where the standard truncates.
  if (from_real && IsNarrowInteger(target)) {
    const IntegerRange range = IntegerRangeOf(target);
    return OverValues(
        op.Holds(0, [&](double x) { return x != std::trunc(x) || x < range.lowest || x > range.highest; }));
  }
  // What an infinity becomes in float8 has changed between opsets, and float8e8m0 has no sign.
  if (IsNarrowFloat(target)) {
    const bool is_unsigned = target == ElementType::kFloat8E8M0;
    return OverValues(op.Holds(0, [&](double x) { return !std::isfinite(x) || (is_unsigned && x <= 0); }));
  }
  return OverValues(from_real && IsInteger(target) &&
                    op.Holds(0, [&](double x) { return !FitsInteger(x, target); }));
}

// An absent bound is the largest finite number in the standard's text, and no bound in its function body.
RuntimeDependence ClipDispute(const Operands& op) {
  const bool open_below = !op.Has("min"), open_above = !op.Has("max");
  return OverValues(
      op.Holds(0, [&](double x) { return std::isinf(x) && (x < 0 ? open_below : open_above); }) ||
      op.Holds(1, [](double low) { return !(low < HUGE_VAL); }) ||
      op.Holds(2, [](double high) { return !(high > -HUGE_VAL); }));
}

RuntimeDependence PowDispute(const Operands& op) {
  if (!op.HasIntegers()) return RuntimeDependence::kNone;
  const auto is_inexact = [&](double exponent) {
    return op.Holds(
        0, [&](double base) { return !IsExactInteger(std::pow(base, exponent), op.type().element); });
  };
  // Each base is tried with each exponent, which is affordable for few exponents only.
  constexpr int64_t kMaxExponents = 64;
  return OverValues(op.Known(0) && (op.Known(1).size() > kMaxExponents || op.Holds(1, is_inexact)));
}

// ONNX Runtime takes the remainder of integers in double precision.
RuntimeDependence ModDispute(const Operands& op) {
  const auto is_inexact = [](double x) { return std::abs(x) > 0x1p53; };
  return OverValues(op.HasIntegers() && op.IsSet("fmod") &&
                    (op.Holds(0, is_inexact) || op.Holds(1, is_inexact)));
}

RuntimeDependence ShiftDispute(const Operands& op) {
  return OverValues(op.Holds(1, [&](double bits) { return bits >= BitsOf(op.type(1).element); }));
}

// Whether a known integer operand is large enough for the reduction to overflow.
bool MayOverflow(const Operands& op) {
  const std::string& name = op.node().op;
  const bool squares = name == "ReduceL2" || name == "ReduceSumSquare", multiplies = name == "ReduceProd";
  double total = multiplies ? 1 : 0;
  return op.Holds(0, [&](double x) {
    total = multiplies ? total * std::max(std::abs(x), 1.0) : total + (squares ? x * x : std::abs(x));
    return !IsExactInteger(total, op.type().element);
  });
}

RuntimeDependence ReductionDispute(const Operands& op) {
  const std::string& name = op.node().op;
  const bool orders = name.ends_with("Max") || name.ends_with("Min");
  if (op.IsEmpty()) {
    if (op.IsSet("noop_with_empty_axes")) return RuntimeDependence::kShape;
    // ONNX Runtime overlooks a negative axis of an empty tensor, and takes an empty mean for 0.
    const Dims axes = op.FindInts("axes").value_or(Dims{op.FindInt("axis").value_or(0)});
    if (std::ranges::any_of(axes, [](int64_t axis) { return axis < 0; })) return RuntimeDependence::kShape;
    return OverValues(name == "ReduceMean" || name.starts_with("ReduceLog") ||
                      (orders && !IsFloat(op.type().element)));
  }
  if (orders) return OrderDispute(op);
  if (op.HasIntegers()) return OverValues(name.starts_with("ReduceLog") || MayOverflow(op));
  return OverValues(name == "ReduceLogSumExp" && op.HoldsNonFinite());
}

// ONNX Runtime reads the largest integer as "the end" in either direction; the standard clamps it to the last
// element, which leaves a backward slice empty.
RuntimeDependence SliceDispute(const Operands& op) {
  const Shape steps = op.FindExprs("steps").value_or(Shape());
  if (std::ranges::all_of(steps, [](const Expr& step) { return step.Range().low > 0; }))
    return RuntimeDependence::kNone;
  const Shape ends = op.FindExprs("ends").value_or(Shape());
  for (size_t i = 0; i < std::min(steps.size(), ends.size()); ++i) {
    if (steps[i].Range().low < 0 && (ends[i] == INT32_MAX || ends[i] == INT64_MAX))
      return RuntimeDependence::kShape;
  }
  return RuntimeDependence::kNone;
}

// ONNX Runtime wraps around once at most.
RuntimeDependence PadDispute(const Operands& op) {
  const std::optional<Dims> dims = op.String("mode") == "wrap" ? op.type().StaticDims() : std::nullopt;
  const Shape pads = dims ? PadsOf(op, op.type().rank()).value_or(Shape()) : Shape();
  for (size_t i = 0; i < pads.size(); ++i) {
    if (ProvenLess(pads[i], 0) || ProvenLess((*dims)[i % dims->size()], pads[i]))
      return RuntimeDependence::kValues;
  }
  return RuntimeDependence::kNone;
}

// ONNX Runtime subtracts in the operands' precision, and reaches each element by adding to the one before.
RuntimeDependence RangeDispute(const Operands& op) {
  const Tensor start = op.Known(0), limit = op.Known(1), delta = op.Known(2);
  if (!IsFloat(start.type()) || !limit || !delta || start.size() * limit.size() * delta.size() != 1)
    return RuntimeDependence::kNone;
  const auto rounded = [&](double x) { return Tensor::Scalar(start.type(), x).DoubleAt(0); };
  const double first = start.DoubleAt(0), distance = limit.DoubleAt(0) - first, step = delta.DoubleAt(0);
  const double count = std::ceil(distance / step);
  if (count != std::ceil(rounded(distance) / step) || count != std::ceil(rounded(rounded(distance) / step)))
    return RuntimeDependence::kShape;
  // So few additions drift by no more than other operators round.
  constexpr double kFewSteps = 128;
  const bool is_dyadic = std::fmod(first, 0x1p-8) == 0 && std::fmod(step, 0x1p-8) == 0;
  return OverValues(start.type() == ElementType::kFloat32 && count > kFewSteps && !is_dyadic);
}

RuntimeDependence WindowDispute(const Operands& op) {
  const bool pools = op.node().op != "Conv";
  const std::optional<Dims> weights = pools ? Dims() : op.type(1).StaticDims(),
                            input = op.type().StaticDims();
  if (op.String("auto_pad").starts_with("SAME")) {
    // ONNX Runtime pads a pool as if it had no dilation, and lets a stride past the kernel make padding
    // negative.
    const Dims dilations = op.FindInts("dilations").value_or(Dims()),
               strides = op.FindInts("strides").value_or(Dims());
    if (pools && std::ranges::any_of(dilations, [](int64_t dilation) { return dilation > 1; }))
      return RuntimeDependence::kShape;
    const Dims kernel = pools ? op.Ints("kernel_shape") : weights.value_or(Dims());
    for (size_t i = 1; i <= std::min(kernel.size(), strides.size()); ++i) {
      if (strides.end()[-i] > kernel.end()[-i] && strides.end()[-i] - kernel.end()[-i] > 1)
        return RuntimeDependence::kValues;
    }
  }
  // ONNX Runtime finds no index in a window that holds only the lowest integer.
  if (op.HasIntegers() && op.IsRead(1)) return RuntimeDependence::kValues;
  if (!pools || !input) return RuntimeDependence::kNone;
  // The standard has no window that is longer than the padded input.
  const auto overhangs = [](const SlidingAxis& axis) {
    return axis.Span() > axis.input + axis.pad_before + axis.pad_after;
  };
  return OverValues(std::ranges::any_of(WindowOf(op, *input), overhangs) ||
                    (op.node().op == "MaxPool" && op.HoldsNonFinite()));
}

// The standard does not say where the result lies in an output_shape that is longer than the taps reach.
RuntimeDependence TransposedWindowDispute(const Operands& op) {
  const std::optional<Dims> input = op.type().StaticDims(), weights = op.type(1).StaticDims();
  return OverValues(op.Has("output_shape") && input && weights &&
                    std::ranges::any_of(WindowOf(op, *input, *weights),
                                        [](const SlidingAxis& axis) { return axis.pad_after < 0; }));
}

// ONNX Runtime counts the indices through output_shape, and ONNX's tests through the shape that the window
// implies.
RuntimeDependence UnpoolDispute(const Operands& op) {
  if (!op.HasInput(2)) return RuntimeDependence::kNone;
  std::optional<Dims> implied = op.type().StaticDims();
  if (!implied) return RuntimeDependence::kValues;
  const SlidingWindow window = WindowOf(op, *implied);
  for (size_t i = 0; i < window.size(); ++i) (*implied)[i + 2] = window[i].output;
  return OverValues(implied != op.FindInts("output_shape"));
}

RuntimeDependence ResizeDispute(const Operands& op) {
  const std::string policy = op.String("keep_aspect_ratio_policy");
  if (!policy.empty() && policy != "stretch")
    return RuntimeDependence::kShape;  // It rounds in single precision.
  if (op.String("mode") != "nearest" && (op.HasIntegers() || op.HoldsNonFinite()))
    return RuntimeDependence::kValues;
  if (op.String("coordinate_transformation_mode") == "tf_crop_and_resize") return RuntimeDependence::kValues;
  const std::optional<Dims> input = op.type().StaticDims();
  return OverValues(input && SamplesDependOnRuntime(op, *input));
}

// ONNX Runtime has other defaults for the activations' parameters than the operators of the same names.
RuntimeDependence RecurrentDispute(const Operands& op) {
  return OverValues(std::ranges::any_of(op.Strings("activations"), [](const std::string& name) {
    return name.ends_with("Relu")
               ? name != "Relu"
               : name == "Affine" || name == "ScaledTanh" || name == "HardSigmoid" || name == "Elu";
  }));
}

RuntimeDependence AttentionDispute(const Operands& op) {
  const bool causal = op.IsSet("is_causal"), masks = causal || op.HasInput(3) || op.HasInput(6);
  const bool caps = op.Float("softcap") != 0;
  // ONNX Runtime masks before it caps, and lets a lone causal query see every key.
  const bool lone_query =
      causal && op.type().shape && op.type(1).shape && op.type().dim(-2) == 1 && op.type(1).dim(-2) != 1;
  // A row that is masked altogether shows only in the values, so no masked Attention is folded.
  return OverValues((masks && caps) || (op.IsRead(3) && (masks || caps)) || lone_query ||
                    (causal && op.HasInput(6)) ||
                    (op.HasInput(3) && op.Known(0) && op.Known(1) && op.Known(2)));
}

// ONNX Runtime 1.26 takes the weight of the output column, not that of the n-gram.
RuntimeDependence TfIdfDispute(const Operands& op) {
  const Dims columns = op.Ints("ngram_indexes");
  const bool in_order =
      std::ranges::is_sorted(columns) && !columns.empty() && columns.back() + 1 == std::ssize(columns);
  return OverValues(op.Has("weights") && op.String("mode") != "TF" && !in_order);
}

RuntimeDependence ScatterDispute(const Operands& op) {
  const std::string reduction = op.String("reduction");
  return OverValues((reduction == "max" || reduction == "min") && (op.HoldsNan(0) || op.HoldsNan(2)));
}

// The cosine at a window's peak may round to just below 1.
RuntimeDependence TaperDispute(const Operands& op) {
  return OverValues(
      IsInteger(ElementTypeFromNumber(op.Int("output_datatype")).value_or(ElementType::kUnknown)));
}

using DependenceTest = RuntimeDependence (*)(const Operands&);

DependenceTest FindDependenceTest(std::string_view op) {
  static const std::unordered_map<std::string_view, DependenceTest> kTests = {
      // Aligning both corners of an axis of length 1 divides by zero.
      {"AffineGrid",
       [](const Operands& op) {
         const Dims size = op.FindInts("size").value_or(Dims());
         return OverValues(op.IsSet("align_corners") && size.size() > 2 &&
                           std::count(size.begin() + 2, size.end(), 1) > 0);
       }},
      {"ArgMax", ReductionDispute},
      {"ArgMin", ReductionDispute},
      {"Attention", AttentionDispute},
      {"AveragePool", WindowDispute},
      {"BitShift", ShiftDispute},
      {"BlackmanWindow", TaperDispute},
      {"Cast", CastDispute},
      {"CastLike", CastDispute},
      {"Clip", ClipDispute},
      {"Conv", WindowDispute},
      {"ConvTranspose", TransposedWindowDispute},
      // Older versions of ONNX Runtime halve the result of the inverse real transform.
      {"DFT", [](const Operands& op) { return OverShape(op.IsSet("inverse") && op.IsSet("onesided")); }},
      // Before opset 12 the mask is not defined outside training.
      {"Dropout", [](const Operands& op) { return OverValues(op.opset() < 12 && op.IsRead(1)); }},
      {"Erf", [](const Operands& op) { return OverValues(op.HoldsNan()); }},
      {"GRU", RecurrentDispute},
      // ONNX Runtime scales the addend of an empty product wrongly.
      {"Gemm", [](const Operands& op) { return OverValues(op.IsEmpty() && op.Float("beta") != 1); }},
      {"GlobalMaxPool", InfinityDispute},
      {"HammingWindow", TaperDispute},
      {"HannWindow", TaperDispute},
      {"Hardmax", OrderDispute},
      {"LSTM", RecurrentDispute},
      {"LogSoftmax", InfinityDispute},
      {"LpPool", WindowDispute},
      {"MaxPool", WindowDispute},
      {"Mod", ModDispute},
      {"MaxUnpool", UnpoolDispute},
      // ONNX Runtime does not truncate an index.
      {"OneHot",
       [](const Operands& op) {
         return OverValues(op.Holds(0, [](double x) { return x != std::trunc(x); }));
       }},
      {"PRelu", InfinityDispute},
      {"Pad", PadDispute},
      {"Pow", PowDispute},
      {"RNN", RecurrentDispute},
      {"Range", RangeDispute},
      {"Resize", ResizeDispute},
      // ONNX Runtime leaves a sequence of length 0 unwritten.
      {"ReverseSequence",
       [](const Operands& op) { return OverValues(op.Holds(1, [](double length) { return length == 0; })); }},
      // ONNX Runtime misplaces the frames of a complex signal.
      {"STFT", [](const Operands& op) { return OverValues(op.type().rank() == 3 && op.type().dim(2) == 2); }},
      {"ScatterElements", ScatterDispute},
      {"ScatterND", ScatterDispute},
      // The standard does not say how integers round or overflow.
      {"Shrink", [](const Operands& op) { return OverValues(op.HasIntegers()); }},
      {"Slice", SliceDispute},
      {"Softmax", InfinityDispute},
      {"TfIdfVectorizer", TfIdfDispute},
      {"TopK", [](const Operands& op) { return OverValues(op.FindInt("sorted") == 0 || op.HoldsNan()); }},
      {"Unique", [](const Operands& op) { return OverShape(op.HoldsNan()); }},
      {"Upsample", ResizeDispute},
  };
  if (op.starts_with("Reduce")) return ReductionDispute;
  const auto found = kTests.find(op);
  return found == kTests.end() ? nullptr : found->second;
}

}  // namespace

RuntimeDependence RuntimeDependenceOf(const Node& node, std::span<const Datum> operands) {
  const DependenceTest test = node.is_standard() && node.input(0) ? FindDependenceTest(node.op) : nullptr;
  try {
    return test ? test(Operands(node, operands)) : RuntimeDependence::kNone;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return RuntimeDependence::kNone;  // The node cannot run, or its parameters are not known.
  }
}

}  // namespace graphweld
