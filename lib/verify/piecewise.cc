#include "verify/piecewise.h"

#include <algorithm>
#include <set>
#include <utility>

#include "support/error.h"
#include "verify/memory.h"
#include "verify/regions.h"

namespace graphweld {
namespace {

// A rewrite may reach across nodes that it leaves as they are, as when it moves a scale past a Reshape. So a
// piece that differs takes in its neighbours this many times before the difference counts.
constexpr int kMostWidenings = 8;

TrialResult ComparePiece(const GraphPiece& piece, const Inputs& inputs, const PiecewiseOptions& options) {
  InputRequest request{.seed = options.seed};
  for (int place : piece.inputs) request.data.push_back(place < std::ssize(inputs) ? inputs[place] : Datum());
  try {
    request.shapes = ChooseShapes(piece.pair.expected, request, options.recipe.sizing);
    const double bytes = BytesToRun(WithShapes(piece.pair.expected, request.shapes)) +
                         BytesToRun(WithShapes(piece.pair.actual, request.shapes));
    if (bytes > static_cast<double>(options.memory_budget)) {
      return {.not_run = Obstacle(Obstacle::kMemory,
                                  StrCat("one part of it takes up to ",
                                         static_cast<int64_t>(bytes / (1 << 20)) + 1, " MiB to run"))};
    }
    return Trial(piece.pair, options.trial).Run(GenerateInputs(piece.pair.expected, request, options.recipe));
  } catch (const Error& error) {
    return {.not_run = Obstacle(error)};
  }
}

TrialResult CompareRegions(const Regions& regions, const Inputs& inputs, const PiecewiseOptions& options) {
  TrialResult total;
  // Half the budget leaves room for what an estimate by the sizes of values misses.
  for (const std::vector<int>& outputs :
       GroupOutputs(regions, static_cast<double>(options.memory_budget) / 2)) {
    TrialResult result = ComparePiece(PieceOf(regions, outputs), inputs, options);
    for (int& output : result.differing) output = outputs[output];
    total.Add(result);
  }
  return total;
}

// The held nodes on either side of the pieces that differ.
std::set<int> Neighbours(const Regions& regions, const std::vector<int>& differing) {
  std::set<int> neighbours;
  for (int output : differing) neighbours.insert(regions.readers[output]);
  for (int input : PieceOf(regions, differing).inputs) neighbours.insert(regions.writers[input]);
  return neighbours;
}

}  // namespace

TrialResult ComparePiecewise(const ModelPair& shaped, std::span<const NodePair> opaque, const Inputs& inputs,
                             const PiecewiseOptions& options) {
  std::vector<NodePair> held(opaque.begin(), opaque.end());
  if (options.by_rewrite) std::ranges::copy(UntouchedNodes(shaped), std::back_inserter(held));
  bool like_operands = true;
  TrialResult narrower;
  for (int widenings = 0;;) {
    const Regions regions = CutAround(shaped, held, like_operands);
    TrialResult result = CompareRegions(regions, inputs, options);
    if (result.differing.empty()) {
      // A wider piece clears a difference only by agreeing.
      if (widenings > 0 && (result.not_run || result.unstable > narrower.unstable)) return narrower;
      if (!result.not_run || opaque.empty() || !std::exchange(like_operands, false)) return result;
      continue;
    }
    const std::set<int> neighbours = Neighbours(regions, result.differing);
    const auto first = neighbours.lower_bound(static_cast<int>(opaque.size()));
    if (first == neighbours.end() || ++widenings > kMostWidenings) return result;
    for (auto place = neighbours.end(); place != first;) held.erase(held.begin() + *--place);
    narrower = std::move(result);
  }
}

}  // namespace graphweld
