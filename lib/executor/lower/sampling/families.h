// The families that sample: images between their pixels, signals by their frequencies, and noise. All in
// float32.
#pragma once

#include "executor/lower/lowering.h"

namespace graphweld {

bool LowerGridSample(Lowering& lowering, const Node& node);
bool LowerRoiAlign(Lowering& lowering, const Node& node);

bool LowerDft(Lowering& lowering, const Node& node);
bool LowerStft(Lowering& lowering, const Node& node);

// RandomNormal, RandomUniform and their Like forms. With a seed they are left to the reference, whose draws
// they must then repeat.
bool LowerNoise(Lowering& lowering, const Node& node);

}  // namespace graphweld
