// Chooses how to compute a convolution.
#include "executor/lower/conv/convolution.h"

#include <algorithm>

#include "kernels/conv/depthwise.h"
#include "kernels/conv/winograd.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

bool FitsWinograd(const Convolution& convolution) {
  const auto fits = [](const kernels::WindowAxis& axis) { return axis.taps == 3 && axis.stride == 1; };
  const kernels::Window& window = convolution.shape.window;
  return convolution.weights && fits(window.height) && fits(window.width);
}

// The time in multiply-adds. A weight comes from memory in the time of about ten, half of it unnoticed, and
// transforming a position of a tile costs as much as twenty for each channel.
double EstimatedCost(const LayerShape& shape, Algorithm algorithm) {
  constexpr double kWeightCost = 5, kTransformCost = 20;
  const auto pairs = static_cast<double>(shape.channels * shape.filters);
  if (algorithm == Algorithm::kGemm)
    return 9 * pairs * (static_cast<double>(shape.OutputPixels()) + kWeightCost);
  const int64_t tile = algorithm == Algorithm::kWinograd4 ? 4 : 2;
  const auto tiles =
      static_cast<double>(shape.batch * kernels::Winograd::TilesAlong(shape.window.height, tile) *
                          kernels::Winograd::TilesAlong(shape.window.width, tile));
  const double transforms = kTransformCost * static_cast<double>(RoundUp(shape.channels, 16) + shape.filters);
  return static_cast<double>((tile + 2) * (tile + 2)) *
         (pairs * (std::max(tiles, kWeightCost) + kWeightCost) + tiles * transforms);
}

std::vector<Algorithm> AlgorithmsForGroups(const Convolution& convolution, kernels::Target target) {
  const kernels::Groups groups = convolution.GroupSizes();
  if (groups.channels == 1 && groups.filters == 1) return {Algorithm::kDepthwise};
  std::vector<Algorithm> algorithms;
  const int64_t lanes = kernels::DepthwiseKernelsFor(target).lanes;
  if (groups.channels == groups.filters && groups.channels < lanes && lanes % groups.channels == 0)
    algorithms.push_back(Algorithm::kDepthwise);
  algorithms.push_back(Algorithm::kGemm);
  if (convolution.weights && kernels::GroupedKernelsFor(target).fits(convolution.shape.window, groups)) {
    // From three vectors on, a group's filters fill the tile of a product well enough.
    algorithms.insert(groups.filters < 3 * lanes ? algorithms.begin() : algorithms.end(),
                      Algorithm::kGrouped);
  }
  return algorithms;
}

}  // namespace

std::vector<Algorithm> AlgorithmsFor(const Convolution& convolution, kernels::Target target) {
  const LayerShape& shape = convolution.shape;
  if (convolution.groups > 1) return AlgorithmsForGroups(convolution, target);
  if (!FitsWinograd(convolution)) return {Algorithm::kGemm};
  std::vector<Algorithm> algorithms = {Algorithm::kGemm, Algorithm::kWinograd2, Algorithm::kWinograd4};
  std::ranges::stable_sort(algorithms, {},
                           [&](Algorithm algorithm) { return EstimatedCost(shape, algorithm); });
  return algorithms;
}

Algorithm ChooseAlgorithm(Lowering& lowering, const Convolution& convolution) {
  constexpr const char* kNames[] = {"gemm", "depthwise", "winograd 2x2", "winograd 4x4", "grouped"};
  const std::vector<Algorithm> algorithms = AlgorithmsFor(convolution, lowering.target());
  if (algorithms.size() == 1) return algorithms.front();
  std::vector<std::string> names;
  for (Algorithm algorithm : algorithms) names.emplace_back(kNames[static_cast<int>(algorithm)]);
  return algorithms[lowering.Choose(StrCat("conv ", convolution.shape.ToString()), names)];
}

LayerPointer MakeLayer(Lowering& lowering, const Convolution& convolution, Algorithm algorithm) {
  if (algorithm == Algorithm::kGemm) return MakeGemmLayer(lowering, convolution);
  if (algorithm == Algorithm::kDepthwise) return MakeDepthwiseLayer(lowering, convolution);
  if (algorithm == Algorithm::kGrouped) return MakeGroupedLayer(lowering, convolution);
  return MakeWinogradLayer(lowering, convolution, algorithm == Algorithm::kWinograd4 ? 4 : 2);
}

}  // namespace graphweld
