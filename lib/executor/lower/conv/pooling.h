// MaxPool, AveragePool and GlobalMaxPool as layers.
#pragma once

#include <optional>

#include "executor/lower/conv/layer.h"
#include "kernels/conv/image.h"

namespace graphweld {

struct Pooling {
  LayerShape shape;
  bool average = false;
  kernels::CountedPadding counted;
};

std::optional<Pooling> MatchPooling(const Node& node);
// The same for a pool of any element type that has one or two spatial axes.
std::optional<Pooling> PoolingOf(const Node& node);
// Whether the node is a GlobalAveragePool of an image, or a ReduceMean that does the same.
bool AveragesAllPixels(const Node& node);
LayerPointer MakePoolingLayer(const Lowering& lowering, const Pooling& pooling);

}  // namespace graphweld
