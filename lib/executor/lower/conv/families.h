// The families for convolutional networks. They work on channels-last images of one or two spatial axes.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

// Conv and the pools that slide, with the neighbours that they absorb.
bool LowerWindows(Lowering& lowering, const Node& node);
bool LowerConvTranspose(Lowering& lowering, const Node& node);
// GlobalAveragePool, and a ReduceMean that does the same.
bool LowerMeanOfPixels(Lowering& lowering, const Node& node);
bool LowerResize(Lowering& lowering, const Node& node);

}  // namespace graphweld
