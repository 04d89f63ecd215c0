// The families of operators that only move elements, of any plain type.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// Reshape and its kin, Transpose, Slice, Split, Expand, evenly spaced Gathers, Tile, DepthToSpace and
// SpaceToDepth: other strides over the same memory where that is possible, and otherwise one copy.
bool LowerView(Lowering& lowering, const Node& node);
bool LowerConcat(Lowering& lowering, const Node& node);
bool LowerPad(Lowering& lowering, const Node& node);
bool LowerGather(Lowering& lowering, const Node& node);
bool LowerGatherOfConcat(Lowering& lowering, const Node& node);
bool LowerGatherElements(Lowering& lowering, const Node& node);
bool LowerGatherNd(Lowering& lowering, const Node& node);
// ScatterElements, ScatterND and TensorScatter.
bool LowerScatter(Lowering& lowering, const Node& node);

}  // namespace graphweld
