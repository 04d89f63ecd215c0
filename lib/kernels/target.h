// The SIMD targets that kernels are compiled for.
//
// Each family of kernels is a table of function pointers with one instance per target (see dispatch.h).
// A kernel works on raw pointers over a range of its outputs, on the calling thread. It allocates nothing:
// scratch memory comes from the caller. How outputs are split into ranges never changes a result.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace graphweld::kernels {

// kAvx3Dl and kNeonBf16 add dot products of bytes to the target before them. Only kernels that gain from
// those are compiled for them; the others are the earlier target's.
enum class Target { kSse2, kAvx2, kAvx3, kAvx3Dl, kNeon, kNeonBf16 };

// "SSE2", "AVX2", "AVX3", "AVX3_DL", "NEON" or "NEON_BF16".
std::string_view TargetName(Target target);

// The target called `name`, in either case, whether or not it is built.
std::optional<Target> TargetNamed(std::string_view name);

// The instruction set extensions that the target's code uses, such as "avx2" and "fma".
std::span<const std::string_view> TargetFeatures(Target target);

// The targets in this binary, slowest first.
std::span<const Target> BuiltTargets();

// Whether the target is built and this CPU runs it.
bool IsSupported(Target target);

// The built targets that this CPU runs, slowest first.
std::vector<Target> SupportedTargets();

// The fastest supported target. Throws kUnsupported if there is none.
Target BestTarget();

// The size of one core's L2 cache, which blocks and strips are cut to.
int64_t Level2CacheBytes();

}  // namespace graphweld::kernels
