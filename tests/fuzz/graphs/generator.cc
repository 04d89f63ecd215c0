#include "fuzz/graphs/generator.h"

#include <cmath>
#include <string>
#include <utility>

#include "fuzz/graphs/motifs.h"
#include "ops/infer/inference.h"
#include "proto/import.h"
#include "proto/model_message.h"

namespace graphweld::fuzz {
namespace {

std::vector<Motif> WeightedMotifs() {
  std::vector<Motif> all;
  for (const auto family : {AlgebraMotifs, LayerMotifs, LayoutMotifs, TransformerMotifs, ExporterMotifs,
                            FlowMotifs, OperatorMotifs, CornerMotifs}) {
    for (const Motif& motif : family()) all.insert(all.end(), motif.weight, motif);
  }
  return all;
}

// Mostly the latest result, so that motifs meet.
Term OperandFor(Draft& g, const Motif& motif) {
  if (!g.results().empty()) {
    const Term x = g.Chance(0.8) ? g.results().back() : g.Pick(g.results());
    if (x.rank() >= motif.min_rank && x.rank() <= motif.max_rank) return x;
  }
  Sizes sizes(g.Int(motif.min_rank, std::max(motif.min_rank, motif.max_rank - g.Chance(0.8))));
  for (Size& size : sizes) size = g.AnySize();
  if (sizes.size() >= 2 && g.Chance(0.8)) sizes[sizes.size() >= 4 ? 1 : sizes.size() - 1] = g.Channels();
  if (sizes.size() >= 4 && sizes[0].first > 3) sizes[0] = 1;
  return g.Chance(0.03) ? g.Weights(g.usual_type(), List(sizes.size(), 2)) : g.Input(g.usual_type(), sizes);
}

Tensor Degenerate(const Term& input) {
  List dims;
  for (const Size size : input.sizes()) dims.push_back(size.fixed() ? size.first : 1);
  Tensor tensor(input.type(), dims);
  const Tensor& source = input.samples[0].tensor;
  for (int64_t i = 0; i < std::min(tensor.size(), source.size()); ++i)
    tensor.SetDouble(i, std::round(source.DoubleAt(i)));
  return tensor;
}

RandomGraph WithInputs(Model model, const Terms& inputs) {
  RandomGraph graph{std::move(model), std::vector<std::vector<Datum>>(3)};
  for (const Term& input : inputs) {
    graph.inputs[0].push_back(input.samples[0]);
    graph.inputs[1].push_back(input.samples[1]);
    graph.inputs[2].emplace_back(Degenerate(input));
  }
  return graph;
}

}  // namespace

RandomGraph GenerateGraph(uint64_t seed) {
  static const std::vector<Motif> motifs = WeightedMotifs();
  Draft g(seed);
  for (int64_t wanted = g.Pick({1, 1, 2, 2, 3, 5}); wanted > 0;) {
    // A motif gets several tries, or those that are easily invalid would be rare.
    const Motif motif = g.Pick(motifs);
    bool added = false;
    for (int tries = 0; tries < 4 && !added; ++tries)
      added = g.Attempt([&] { return motif.build(g, OperandFor(g, motif)); });
    wanted -= added;
  }
  Model model = ImportModel(g.Finish());
  ValidateModel(model);
  return WithInputs(std::move(model), g.inputs());
}

RandomGraph WithRandomInputs(Model model, uint64_t seed) {
  Draft g(seed);
  for (const Value* input : model.graph().inputs) {
    Sizes sizes;
    for (const Expr& dim : input->type.shape.value()) {
      const std::string name = dim.symbol();
      sizes.push_back(dim.is_constant()
                          ? Size(*dim.constant())
                          : Size(std::stoi(name.substr(1)), std::stoi(name.substr(name.find('_') + 1))));
    }
    g.Input(input->type.element, sizes);
  }
  return WithInputs(std::move(model), g.inputs());
}

}  // namespace graphweld::fuzz
