#include "executor/prepare/typical_inputs.h"

#include <algorithm>
#include <optional>

#include "executor/prepare/cache_links.h"

namespace graphweld {
namespace {

// Products take other kernels for a few rows than for many, so sequences are tried both short and long.
constexpr int64_t kSequenceLengths[] = {64, 1};
constexpr int64_t kImageSide = 224;
constexpr double kMostInputElements = 1 << 28;

bool IsOpenImage(const Type& type) {
  return IsFloat(type.element) && type.rank() == 4 &&
         std::count_if(type.shape->begin() + 1, type.shape->end(),
                       [](const Expr& dim) { return !dim.is_constant(); }) >= 2;
}

// A batch of one, empty caches, and `length` along all other open axes.
std::optional<std::vector<Datum>> InputsOfLength(const Model& model, int64_t length) {
  const std::vector<CacheLink> caches = FindCacheLinks(model, /*through_casts=*/true);
  std::vector<Datum> inputs;
  for (const Value* input : model.graph().inputs) {
    const auto cache = std::ranges::find(caches, std::ssize(inputs), &CacheLink::input);
    Datum& datum = inputs.emplace_back();
    if (input->default_value) continue;
    const Type& type = input->declared;
    if (!type.is_tensor() || !type.shape || !IsPlain(type.element)) return std::nullopt;
    Dims dims;
    double elements = 1;
    for (int axis = 0; axis < type.rank(); ++axis) {
      const int64_t open = cache != caches.end() && cache->axis == axis ? 0
                           : axis == 0                                  ? 1
                           : IsOpenImage(type)                          ? kImageSide
                                                                        : length;
      elements *= static_cast<double>(dims.emplace_back(type.dim(axis).constant().value_or(open)));
    }
    if (elements > kMostInputElements) return std::nullopt;
    datum = Tensor(type.element, std::move(dims));
  }
  return inputs;
}

}  // namespace

std::vector<std::vector<Datum>> TypicalInputs(const Model& model) {
  std::vector<std::vector<Datum>> sets;
  for (const int64_t length : kSequenceLengths) {
    if (std::optional<std::vector<Datum>> inputs = InputsOfLength(model, length))
      sets.push_back(std::move(*inputs));
  }
  return sets;
}

}  // namespace graphweld
