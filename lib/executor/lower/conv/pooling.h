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
LayerPointer MakePoolingLayer(const Lowering& lowering, const Pooling& pooling);

}  // namespace graphweld
