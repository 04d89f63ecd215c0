// Operators that draw random numbers. With a seed the draws repeat; they are not those of any other runtime.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>
#include <utility>

#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/schema/parameters.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The standard fixes the engine's sequence but not its distributions, so those are written out.
class Draws {
 public:
  explicit Draws(const Op& op) : engine_(SeedOf(op)) {}

  double Uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }
  double Normal() {
    const double radius = std::sqrt(-2 * std::log1p(-Uniform()));
    return radius * std::cos(2 * std::numbers::pi * Uniform());
  }

 private:
  static uint64_t SeedOf(const Op& op) {
    if (!op.Has("seed")) return std::random_device()();
    return op.node().op == "Dropout" ? Bits(op.Int("seed")) : std::bit_cast<uint64_t>(op.Float("seed"));
  }

  std::mt19937_64 engine_;
};

void InferDraws(Inference& op) {
  if (op.HasInput(0)) return op.Set(0, DataTypeOf(op, op.input(0).element), op.input(0).shape);
  const Dims dims = op.Ints("shape");
  Require(std::ranges::all_of(dims, [](int64_t dim) { return dim >= 0; }), "a dimension is negative");
  op.Set(0, DataTypeOf(op, ElementType::kFloat32), ToShape(dims));
}

void Fill(Evaluation& op, const std::function<double(Draws&, int64_t index)>& draw) {
  Tensor result(op.InferredTypes()[0].element, op.InferredDims());
  Draws draws(op);
  for (int64_t i = 0; i < result.size(); ++i) result.SetDouble(i, draw(draws, i));
  op.Set(0, std::move(result));
}

void EvaluateUniform(Evaluation& op) {
  const double low = op.Float("low"), high = op.Float("high");
  Fill(op, [&](Draws& draws, int64_t) { return low + (high - low) * draws.Uniform(); });
}

void EvaluateNormal(Evaluation& op) {
  const double mean = op.Float("mean"), scale = op.Float("scale");
  Fill(op, [&](Draws& draws, int64_t) { return mean + scale * draws.Normal(); });
}

void EvaluateBernoulli(Evaluation& op) {
  Fill(op, [&](Draws& draws, int64_t i) { return draws.Uniform() < op.input(0).DoubleAt(i); });
}

void InferMultinomial(Inference& op) {
  const Type& x = op.input(0);
  Require(op.Int("sample_size") >= 0, "sample_size is negative");
  op.Set(0, DataTypeOf(op, ElementType::kInt32),
         Shape{x.shape ? x.dim(0) : Expr::Unknown(), op.Int("sample_size")});
}

// The largest logit after adding Gumbel noise is a sample of their softmax.
void EvaluateMultinomial(Evaluation& op) {
  const Tensor& x = op.input(0);
  Require(x.rank() == 2 && x.dims()[1] > 0, "Multinomial needs a row of logits for each sample");
  const int64_t classes = x.dims()[1], samples = op.Int("sample_size");
  const std::vector<double> logits = x.ToDoubles();
  std::vector<double> noisy(classes);
  Fill(op, [&](Draws& draws, int64_t i) {
    for (int64_t k = 0; k < classes; ++k)
      noisy[k] = logits[i / samples * classes + k] - std::log(-std::log(draws.Uniform()));
    return static_cast<double>(std::ranges::max_element(noisy) - noisy.begin());
  });
}

// Before opset 10 the mask has the type of the data.
ElementType MaskTypeOf(const Op& op, ElementType data) { return op.opset() < 10 ? data : ElementType::kBool; }

void InferDropout(Inference& op) {
  InferLikeInput(op);
  op.Set(1, MaskTypeOf(op, op.input(0).element), op.input(0).shape);
}

void EvaluateDropout(Evaluation& op) {
  const Tensor& x = op.input(0);
  const ElementType mask_type = MaskTypeOf(op, x.type());
  if (!op.HasInput(2) || op.input(2).IntAt(0) == 0) {
    op.Set(0, x);
    if (op.HasOutput(1)) op.Set(1, BroadcastTo(Tensor::Scalar(mask_type, 1), x.dims()));
    return;
  }
  const double ratio = op.HasInput(1) ? op.input(1).DoubleAt(0) : 0.5;
  Require(ratio >= 0 && ratio < 1, "a Dropout's ratio of ", ratio, " is not in [0, 1)");
  Tensor mask(mask_type, x.dims());
  Fill(op, [&](Draws& draws, int64_t i) {
    const bool kept = draws.Uniform() >= ratio;
    mask.SetInt(i, kept);
    return kept ? x.DoubleAt(i) / (1 - ratio) : 0;
  });
  op.Set(1, std::move(mask));
}

constexpr Operator kRandomOperators[] = {
    {"RandomUniform", kRandom, InferDraws, EvaluateUniform},
    {"RandomUniformLike", kRandom, InferDraws, EvaluateUniform},
    {"RandomNormal", kRandom, InferDraws, EvaluateNormal},
    {"RandomNormalLike", kRandom, InferDraws, EvaluateNormal},
    {"Bernoulli", kRandom, InferDraws, EvaluateBernoulli},
    {"Multinomial", kRandom, InferMultinomial, EvaluateMultinomial},
    {"Dropout", 0, InferDropout, EvaluateDropout, NoFlops},
};

}  // namespace

OperatorFamily RandomOperators() { return kRandomOperators; }

}  // namespace graphweld
