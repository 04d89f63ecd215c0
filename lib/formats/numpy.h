// NumPy's .npy format.
#pragma once

#include <string>
#include <string_view>

#include "support/tensor.h"

namespace graphweld {

// Reads either byte order and either axis order. Throws kInput.
Tensor ParseNumpy(std::string_view bytes);

bool NumpyCanHold(ElementType type);
// What precedes the tensor's bytes in its file.
std::string NumpyHeader(const Tensor& tensor);

}  // namespace graphweld
