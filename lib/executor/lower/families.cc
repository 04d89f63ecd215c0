#include "executor/lower/conv/families.h"
#include "executor/lower/attention/families.h"
#include "executor/lower/elementwise/chains.h"
#include "executor/lower/integer/families.h"
#include "executor/lower/lowering.h"
#include "executor/lower/movement/families.h"
#include "executor/lower/product/families.h"
#include "executor/lower/rows/families.h"
#include "executor/lower/sampling/families.h"
#include "executor/lower/selection/families.h"
#include "executor/lower/tables/families.h"

namespace graphweld {

// A family that can fuse a node with a heavier neighbour comes before one that would take it alone.
std::span<const Family> AllFamilies() {
  // clang-format off
  static const std::vector<Family> families = {
      LowerWindows, LowerConvTranspose, LowerMeanOfPixels, LowerResize,

      LowerLinear, LowerMatMul, LowerAttention, LowerRotaryEmbedding, LowerRowNormalization,
      LowerGroupNormalization, LowerSoftmax, LowerReduction, LowerRecurrent,
      LowerMatMulInteger, LowerConvInteger, LowerPoolOfCodes, LowerResizeOfCodes, LowerTableLookUp,
      LowerDynamicQuantizeLinear,

      LowerEmbedding, LowerView, LowerGatherOfConcat, LowerConcat, LowerPad, LowerGather,
      LowerGatherElements, LowerGatherNd,

      LowerEinsum, LowerScatter, LowerTopK, LowerArgExtreme, LowerCumSum, LowerIntegerReduction,
      LowerGridSample, LowerRoiAlign, LowerDft, LowerStft, LowerNoise,

      LowerElementwise,
  };
  // clang-format on
  return families;
}

}  // namespace graphweld
