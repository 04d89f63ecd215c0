#include "kernels/transpose.h"

#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/transpose.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {

constexpr TransposeKernels kTransposeKernels = {TransposeMatrix};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const TransposeKernels& TransposeKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kTransposeKernels);
}

}  // namespace graphweld::kernels
#endif
