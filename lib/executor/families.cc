#include "executor/conv/families.h"
#include "executor/lowering.h"

namespace graphweld {

// A family that can fuse a node with a heavier neighbour comes before one that would take it alone.
std::span<const Family> AllFamilies() {
  static const std::vector<Family> families = {
      LowerWindows,
      LowerConvTranspose,
      LowerMeanOfPixels,
      LowerResize,
  };
  return families;
}

}  // namespace graphweld
