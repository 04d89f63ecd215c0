// NumPy's .npz format: a ZIP archive of .npy files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/tensor.h"

namespace graphweld {

// One array of an archive. It is unpacked only on request, so labels of a type that no tensor has do no harm.
struct ArchivedArray {
  std::string name;         // The keyword that it was saved under, or "arr_K".
  std::string_view stored;  // Within the archive's bytes.
  bool is_deflated = false;
  uint32_t checksum = 0;
  uint64_t size = 0;  // Unpacked.

  Tensor Unpack() const;  // Throws kInput or kLimit.
};

// Reads what numpy.savez and numpy.savez_compressed write. Throws kInput.
std::vector<ArchivedArray> ListNumpyArchive(std::string_view bytes);

}  // namespace graphweld
