// What may be asked of LowerPrecision.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace graphweld {

class SampleSource;

// Of a model or of one layer. The last two are only ever given to a layer.
enum class Precision { kInt4, kInt8, kInt8Dynamic, kInt8Weights, kFloat16, kFloat16Weights, kFloat32 };

std::string_view NameOf(Precision precision);  // "int8-dynamic"
// Of those that a model may be given. Throws kUsage, listing them.
Precision PrecisionNamed(std::string_view name);
// The lowest opset that has the operators and types which the precision writes.
int LeastOpsetFor(Precision precision);

inline constexpr int kDefaultBlockSize = 32;
// Throws kUsage unless runtimes have integer kernels for blocks of this many weights.
void RequireBlockSize(int64_t size);

struct PrecisionOptions {
  Precision precision = Precision::kFloat32;
  std::shared_ptr<const SampleSource> samples;  // Without them, inputs are generated.
  std::optional<double> max_error;              // Relative (L2), in any output.
  std::vector<std::string> kept;                // Names of nodes, or operator types.
  bool full_range = false;
  int block_size = kDefaultBlockSize;
};

}  // namespace graphweld
