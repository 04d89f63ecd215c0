// Compiling one source file for every SIMD target. Only the sources of lib/kernels include this, before
// Highway.
//
//   #include "kernels/foo.h"  // struct FooKernels { function pointers }; FooKernelsFor(Target).
//
//   #include "kernels/simd/dispatch.h"
//
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "kernels/foo.cc"
//   #include <hwy/foreach_target.h>
//   #include <hwy/highway.h>
//
//   HWY_BEFORE_NAMESPACE();
//   namespace graphweld::kernels::HWY_NAMESPACE {
//   ...
//   constexpr FooKernels kFooKernels = {.bar = Bar};
//   }
//   HWY_AFTER_NAMESPACE();
//
//   #if HWY_ONCE
//   namespace graphweld::kernels {
//   const FooKernels& FooKernelsFor(Target target) { GRAPHWELD_RETURN_TABLE(target, kFooKernels); }
//   }
//   #endif
//
// A file whose kernels gain from dot products of bytes defines GRAPHWELD_DOT_PRODUCT_TARGETS before it
// includes this, and is then compiled for AVX3_DL or NEON_BF16 as well.
#pragma once

#include "kernels/target.h"

// GRAPHWELD_FOR_EACH_TARGET(X, argument) is X(enumerator, Highway's namespace, argument) per built target.
#if defined(__aarch64__) && defined(GRAPHWELD_DOT_PRODUCT_TARGETS)
#define HWY_BASELINE_TARGETS HWY_NEON_WITHOUT_AES
#define HWY_DISABLED_TARGETS (~(HWY_NEON_WITHOUT_AES | HWY_NEON_BF16))
#define GRAPHWELD_FOR_EACH_TARGET(X, argument) \
  X(kNeon, N_NEON_WITHOUT_AES, argument) X(kNeonBf16, N_NEON_BF16, argument)
#elif defined(__aarch64__)
#define HWY_BASELINE_TARGETS HWY_NEON_WITHOUT_AES
#define HWY_COMPILE_ONLY_STATIC
#define GRAPHWELD_FOR_EACH_TARGET(X, argument) \
  X(kNeon, N_NEON_WITHOUT_AES, argument) X(kNeonBf16, N_NEON_WITHOUT_AES, argument)
#elif !defined(__x86_64__)
#error "graphweld has kernels for x86-64 and AArch64"
#elif defined(GRAPHWELD_ONE_TARGET)
#define HWY_BASELINE_TARGETS HWY_AVX2
#define HWY_COMPILE_ONLY_STATIC
#define GRAPHWELD_FOR_EACH_TARGET(X, argument) X(kAvx2, N_AVX2, argument)
#elif defined(GRAPHWELD_DOT_PRODUCT_TARGETS)
#define HWY_BASELINE_TARGETS HWY_SSE2
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3 | HWY_AVX3_DL))
#define GRAPHWELD_FOR_EACH_TARGET(X, argument) \
  X(kSse2, N_SSE2, argument)                   \
  X(kAvx2, N_AVX2, argument) X(kAvx3, N_AVX3, argument) X(kAvx3Dl, N_AVX3_DL, argument)
#else
#define HWY_BASELINE_TARGETS HWY_SSE2
#define HWY_DISABLED_TARGETS (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3))
#define GRAPHWELD_FOR_EACH_TARGET(X, argument) \
  X(kSse2, N_SSE2, argument)                   \
  X(kAvx2, N_AVX2, argument) X(kAvx3, N_AVX3, argument) X(kAvx3Dl, N_AVX3, argument)
#endif

#define GRAPHWELD_TABLE_CASE(enumerator, space, table) \
  case Target::enumerator:                             \
    return space::table;

// The body of a function that returns `target`'s instance of `table`.
#define GRAPHWELD_RETURN_TABLE(target, table)              \
  switch (target) {                                        \
    GRAPHWELD_FOR_EACH_TARGET(GRAPHWELD_TABLE_CASE, table) \
    default:                                               \
      FailTargetNotBuilt(target);                          \
  }

namespace graphweld::kernels {

[[noreturn]] void FailTargetNotBuilt(Target target);

}  // namespace graphweld::kernels
