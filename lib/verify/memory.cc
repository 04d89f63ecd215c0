#include "verify/memory.h"

#include <algorithm>

#include "support/resources.h"

namespace graphweld {

int64_t DefaultMemoryBudget() { return UsableMemoryBytes() / 2; }

double BytesOfStatic(const Value& value) {
  if (!value.type.shape) return 0;
  double bytes = std::max(SizeOf(value.type.element), 1);
  for (const Expr& dim : *value.type.shape) bytes *= static_cast<double>(dim.constant().value_or(0));
  return bytes;
}

double BytesToRun(const Model& shaped) {
  // Operands, a result, and the copies in double that the reference evaluation works on.
  constexpr double kLargestValuesAtOnce = 8;
  double held = 0, largest = 0;
  for (int id = 0; id < shaped.value_count(); ++id) {
    const Value& value = shaped.value(id);
    if (!value.alive || value.uses.empty()) continue;
    if (value.producer) largest = std::max(largest, BytesOfStatic(value));
    if (!value.producer || value.IsGraphOutput()) held += BytesOfStatic(value);
  }
  return held + kLargestValuesAtOnce * largest;
}

}  // namespace graphweld
