#include "kernels/gemm/product_kernel.h"

#include <algorithm>
#include <functional>

namespace graphweld::kernels {

Fit ProductKernel::FitFor(const ProductShape& shape) const {
  if (!left.Contains(shape.left) || !weights.Contains(shape.weights) || !result.Contains(shape.result))
    return Fit::kUnfit;
  return fit ? fit(shape) : Fit::kBaseline;
}

std::vector<const ProductKernel*> ProductKernelsFor(Target target, const ProductShape& shape) {
  std::vector<const ProductKernel*> fitting;
  for (const auto kernels_for : {FloatKernelsFor, PairedKernelsFor, HalfKernelsFor, BlockedFloatKernelsFor,
                                 BlockedIntegerKernelsFor, IntegerKernelsFor}) {
    for (const ProductKernel& kernel : kernels_for(target)) {
      if (kernel.FitFor(shape) != Fit::kUnfit) fitting.push_back(&kernel);
    }
  }
  std::ranges::stable_sort(fitting, std::greater(),
                           [&](const ProductKernel* kernel) { return kernel->FitFor(shape); });
  return fitting;
}

}  // namespace graphweld::kernels
