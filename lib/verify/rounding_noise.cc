#include "verify/rounding_noise.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "support/error.h"
#include "verify/data_flow.h"

namespace graphweld {
namespace {

// A few samples measure the noise of many elements. Few elements need more, and so do many that share one
// cause: an element beside a tie falls on its other side in every second sample, and a channel whose bias
// cancels has one draw in each. So all are taken where they cost little.
constexpr int kFewSamples = 3, kSamples = 12;
constexpr int64_t kFewElements = 16;
constexpr double kCheapFlops = 1e9, kCheapBytes = 16 << 20;
// A short input brings few elements near the ties of a quantizer, so a rewrite may tip one where no sample
// does. Every later quantizer then spreads that step. Further samples of such a chain move float32 this much
// more.
constexpr double kStrengthsForQuantizers[] = {16, 64, 256};
constexpr double kSizeMargin = 4, kCountMargin = 4;  // Two draws of the same noise differ by about this much.
// A smaller constant may be a parameter, such as an exponent or a bound, which must stay exact.
constexpr int64_t kSmallestWeight = 17;
// An addend absorbs the last digits of what it is added to. A larger one than this does so on purpose.
constexpr double kLargestAddend = 1024;

// Counts, masks and their fill values are exact on purpose. From 2^17 on, too many floats are whole by
// chance.
bool IsExact(double value) {
  const double size = std::abs(value);
  return !(size < 1e30) || (size < 0x1p17 && static_cast<int32_t>(2 * size) == 2 * size);
}

struct Perturbation {
  std::minstd_rand random;
  double strength;
};

Tensor EachPerturbed(const Tensor& tensor, bool is_addend, Perturbation& noise) {
  const ElementType type = tensor.type();
  if (!IsFloat(type)) return tensor;
  const double step = type == ElementType::kBfloat16  ? 0x1p-6
                      : type == ElementType::kFloat16 ? 0x1p-9
                                                      : 0x1p-21 * noise.strength;
  const auto perturb = [&](double value) {
    const bool stays = is_addend ? !(std::abs(value) <= kLargestAddend) : IsExact(value);
    return stays ? value : value * (1 + step * (static_cast<double>(noise.random()) * 0x1p-30 - 1));
  };
  Tensor result(type, tensor.dims());
  if (type == ElementType::kFloat32) {
    std::ranges::transform(tensor.values<float>(), result.mutable_values<float>().begin(), perturb);
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) result.SetDouble(i, perturb(tensor.DoubleAt(i)));
  }
  return result;
}

// Converting halves is slow, so each element of a large tensor takes one of a few results for its bits.
Tensor Perturbed(const Tensor& tensor, bool is_addend, Perturbation& noise) {
  constexpr int64_t kPatterns = 1 << 16, kResults = 4;
  if (!IsFloat(tensor.type()) || BitsOf(tensor.type()) != 16 || tensor.size() <= kResults * kPatterns)
    return EachPerturbed(tensor, is_addend, noise);
  Tensor patterns(tensor.type(), {kResults, kPatterns}), result(tensor.type(), tensor.dims());
  const std::span<uint16_t> bits = patterns.mutable_values<uint16_t>();
  std::iota(bits.begin(), bits.end(), uint16_t{0});
  const Tensor table = EachPerturbed(patterns, is_addend, noise);
  const std::span<const uint16_t> results = table.values<uint16_t>();
  std::ranges::transform(
      tensor.values<uint16_t>(), result.mutable_values<uint16_t>().begin(),
      [&](uint16_t pattern) { return results[noise.random() % kResults * kPatterns + pattern]; });
  return result;
}

bool IsArithmetic(const Node& node) {
  constexpr std::string_view kOperators[] = {"Add",  "Sub",           "Mul",  "Div",
                                             "Conv", "ConvTranspose", "Gemm", "MatMul"};
  return std::ranges::count(kOperators, node.op) > 0 || node.op.ends_with("Normalization") ||
         HasTrait(node, kQuantization);
}

bool ChainsQuantizers(const Model& model) {
  DataFlow flow;
  const auto rounds = [&](const Node* node) {
    return HasTrait(*node, kQuantization) && !node->Is("DequantizeLinear") &&
           !node->op.ends_with("Integer") && std::ranges::any_of(node->inputs, [&](const Value* input) {
             return input && flow.IsData(*input);
           });
  };
  return std::ranges::count_if(AllNodes(model.graph()), rounds) > 1;
}

void PerturbConstants(Model& model, Perturbation& noise) {
  for (Value* weight : model.Constants()) {
    if (weight->constant.size() >= kSmallestWeight)
      weight->constant = Perturbed(weight->constant, /*is_addend=*/false, noise);
  }
  DataFlow flow;
  for (Node* node : AllNodes(model.graph())) {
    if (!IsArithmetic(*node) || !node->output() || !flow.IsData(*node->output())) continue;
    for (int i = 0; i < std::ssize(node->inputs); ++i) {
      const Tensor constant = node->inputs[i] ? node->inputs[i]->constant : Tensor();
      if (!IsFloat(constant.type()) || constant.size() >= kSmallestWeight) continue;
      const bool is_addend = node->Is("Add") || node->Is("Sub");
      Relink(*node, i, &model.NewConstant("", Perturbed(constant, is_addend, noise)));
    }
  }
}

}  // namespace

// The first sample moves the inputs alone, which needs no new plan.
const std::vector<Datum>& RoundingNoise::Sample(int number, double strength) {
  const auto [sample, is_new] = samples_.try_emplace(number);
  if (!is_new) return sample->second;
  std::seed_seq seeds{number};
  Perturbation noise = {std::minstd_rand(seeds), strength};
  Inputs inputs = inputs_;
  for (Datum& input : inputs) {
    if (!exact_inputs_) input.tensor = Perturbed(input.tensor, /*is_addend=*/false, noise);
  }
  try {
    if (number == 0) return sample->second = session_.Run(inputs);
    Model perturbed = model_.Clone();
    PerturbConstants(perturbed, noise);
    return sample->second = Plan(perturbed, inputs, session_.options()).Run(inputs);
  } catch (const Error&) {
    return sample->second;
  }
}

bool RoundingNoise::Explains(int output, const Agreement& found, Tolerance tolerance, bool tips_quantizers) {
  tolerance.factor = 1 / kSizeMargin;
  std::vector<Excess> unexplained = found.excesses;
  const PlanStatistics plan = session_.PlanFor(inputs_).statistics();
  const bool is_cheap = plan.flops < kCheapFlops && plan.estimated_memory_bytes() < kCheapBytes;
  const int samples =
      is_cheap || (found.same_layout && found.differing <= kFewElements) ? kSamples : kFewSamples;
  const auto completes_explanation = [&](const std::vector<Datum>& sample) {
    if (sample.empty()) return false;
    const Agreement own = Compare(outputs_[output], sample[output], tolerance);
    if (!own.same_layout || !found.same_layout) return !own.same_layout;
    for (size_t group = 0; group < unexplained.size(); ++group) {
      const Excess &noise = own.excesses[group], &difference = unexplained[group];
      if (noise.worst >= difference.worst && kCountMargin * noise.count >= difference.count)
        unexplained[group] = {};
    }
    return std::ranges::none_of(unexplained, &Excess::count);
  };
  for (int number = 0; number < samples; ++number) {
    if (completes_explanation(Sample(number, 1))) return true;
  }
  if (!tips_quantizers || !ChainsQuantizers(model_)) return false;
  int number = kSamples;
  return std::ranges::any_of(kStrengthsForQuantizers, [&](double strength) {
    return completes_explanation(Sample(number++, strength));
  });
}

}  // namespace graphweld
