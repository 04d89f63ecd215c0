// How ONNX's version numbers go together.
#pragma once

#include <cstdint>

namespace graphweld {

// The IR version of the ONNX release that introduced this default-domain opset.
constexpr int64_t IrVersionFor(int opset) {
  constexpr int kFirstOpsets[] = {9, 10, 11, 12, 15, 19, 21, 23, 24, 25};  // Of IR versions 4, 5, ...
  int64_t version = 3;
  for (int first : kFirstOpsets) version += opset >= first;
  return version;
}

}  // namespace graphweld
