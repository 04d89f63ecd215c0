#include "executor/prepare/typical_inputs.h"

#include <algorithm>

#include "executor/prepare/cache_links.h"

namespace graphweld {
namespace {

// Past this many tokens, a run takes so long that planning it hardly shows.
constexpr int64_t kLongestShortQuery = 128;
constexpr int64_t kImageSide = 224;
constexpr double kMostInputElements = 1 << 28;

bool IsOpenImage(const Type& type) {
  return IsFloat(type.element) && type.rank() == 4 &&
         std::count_if(type.shape->begin() + 1, type.shape->end(),
                       [](const Expr& dim) { return !dim.is_constant(); }) >= 2;
}

bool TakesOnlyTokens(const Model& model) {
  return std::ranges::all_of(model.graph().inputs, [](const Value* input) {
    return input->declared.StaticDims() || !IsFloat(input->declared.element);
  });
}

}  // namespace

std::vector<int64_t> TypicalLengths(const Model& model) {
  // Products take other kernels for one row than for many, so these two pack the weights for both.
  std::vector<int64_t> lengths = {64, 1};
  if (TakesOnlyTokens(model)) {
    for (int64_t length = 2; length <= kLongestShortQuery; ++length) lengths.push_back(length);
  }
  return lengths;
}

std::optional<std::vector<Datum>> TypicalInputs(const Model& model, int64_t length) {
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

}  // namespace graphweld
