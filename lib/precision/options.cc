#include "precision/options.h"

#include <bit>

#include "graph/graph.h"
#include "support/error.h"

namespace graphweld {

std::string_view NameOf(Precision precision) {
  constexpr std::string_view kNames[] = {
      "int4", "int8", "int8-dynamic", "int8-weights", "float16", "float16-weights", "float32"};
  return kNames[static_cast<int>(precision)];
}

Precision PrecisionNamed(std::string_view name) {
  using enum Precision;
  for (const Precision precision : {kFloat16, kInt8, kInt8Dynamic, kInt8Weights, kInt4}) {
    if (NameOf(precision) == name) return precision;
  }
  Fail(ErrorKind::kUsage, "'", name, "' is none of float16, int8, int8-dynamic, int8-weights and int4");
}

int LeastOpsetFor(Precision precision) {
  switch (precision) {
    case Precision::kInt4:
    case Precision::kInt8Weights:
      return 21;  // DequantizeLinear in blocks.
    case Precision::kInt8:
    case Precision::kInt8Dynamic:
      return 13;  // DequantizeLinear with a scale for each channel.
    default:
      return kFirstOpset;
  }
}

void RequireBlockSize(int64_t size) {
  if (size < 16 || size > 256 || !std::has_single_bit(static_cast<uint64_t>(size)))
    Fail(ErrorKind::kUsage, size, " is none of the block sizes 16, 32, 64, 128 and 256");
}

}  // namespace graphweld
