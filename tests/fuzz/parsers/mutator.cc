// Changing bytes mostly breaks a binary model's framing. This keeps the framing and changes what it says.
#include <onnx/onnx_pb.h>

#include <cstdlib>
#include <string_view>

#include "fuzz/graphs/damage.h"
#include "support/error.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace graphweld::fuzz {
namespace {

size_t Mutate(uint8_t* data, size_t size, size_t max_size, Random random) {
  static const bool is_binary = std::string_view(std::getenv("FUZZ_FORMAT")) == "onnx";
  onnx::ModelProto model;
  if (!is_binary || random.Chance(0.3) || !model.ParseFromArray(data, static_cast<int>(size)))
    return LLVMFuzzerMutate(data, size, max_size);
  try {
    Damage(random, *model.mutable_graph());
  } catch (const Error&) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  return model.ByteSizeLong() <= max_size && model.SerializeToArray(data, static_cast<int>(max_size))
             ? model.ByteSizeLong()
             : size;
}

}  // namespace
}  // namespace graphweld::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  return graphweld::fuzz::Mutate(data, size, max_size, graphweld::fuzz::Random(seed));
}
