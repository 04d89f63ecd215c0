#include "kernels/target.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdint>

#include "kernels/simd/dispatch.h"
#include "support/error.h"

// After dispatch.h, which chooses the targets.
#include <hwy/targets.h>

namespace graphweld::kernels {
namespace {

constexpr std::string_view kSse2Features[] = {"sse2"};
constexpr std::string_view kAvx2Features[] = {"avx2", "fma", "bmi2", "f16c"};
constexpr std::string_view kAvx3Features[] = {"avx512f", "avx512vl", "avx512dq", "avx512bw", "fma"};
constexpr std::string_view kAvx3DlFeatures[] = {"avx512f", "avx512vl",   "avx512dq",  "avx512bw",
                                                "fma",     "avx512vnni", "avx512vbmi"};
constexpr std::string_view kNeonFeatures[] = {"neon"};
constexpr std::string_view kNeonBf16Features[] = {"neon", "dotprod", "fp16", "bf16"};

struct TargetInfo {
  Target target;
  std::string_view name;
  int64_t highway_bit;
  std::span<const std::string_view> features;
};

// In the order of the enumeration.
constexpr TargetInfo kTargets[] = {
    {Target::kSse2, "SSE2", HWY_SSE2, kSse2Features},
    {Target::kAvx2, "AVX2", HWY_AVX2, kAvx2Features},
    {Target::kAvx3, "AVX3", HWY_AVX3, kAvx3Features},
    {Target::kAvx3Dl, "AVX3_DL", HWY_AVX3_DL, kAvx3DlFeatures},
    {Target::kNeon, "NEON", HWY_NEON_WITHOUT_AES, kNeonFeatures},
    {Target::kNeonBf16, "NEON_BF16", HWY_NEON_BF16, kNeonBf16Features},
};

#define GRAPHWELD_LIST_TARGET(target, space, unused) Target::target,
constexpr Target kBuilt[] = {GRAPHWELD_FOR_EACH_TARGET(GRAPHWELD_LIST_TARGET, )};

const TargetInfo& Info(Target target) { return kTargets[static_cast<int>(target)]; }

}  // namespace

std::string_view TargetName(Target target) { return Info(target).name; }

std::optional<Target> TargetNamed(std::string_view name) {
  const auto same_letter = [](unsigned char given, char upper) { return std::toupper(given) == upper; };
  for (const TargetInfo& info : kTargets) {
    if (std::ranges::equal(name, info.name, same_letter)) return info.target;
  }
  return std::nullopt;
}

std::span<const std::string_view> TargetFeatures(Target target) { return Info(target).features; }

std::span<const Target> BuiltTargets() { return kBuilt; }

bool IsSupported(Target target) {
#if HWY_ARCH_ARM
  constexpr uint64_t kDotProducts = HWCAP_AES | HWCAP_ASIMDHP | HWCAP_ASIMDDP;
  constexpr uint64_t kBfloat16 = 1 << 14;  // HWCAP2_BF16, which glibc 2.28 does not name.
  const bool has_bf16 =
      (getauxval(AT_HWCAP) & kDotProducts) == kDotProducts && (getauxval(AT_HWCAP2) & kBfloat16);
  const int64_t cpu_targets = HWY_NEON_WITHOUT_AES | (has_bf16 ? HWY_NEON_BF16 : 0);
#else
  static const int64_t cpu_targets = hwy::SupportedTargets();
#endif
  return std::ranges::count(kBuilt, target) != 0 && (cpu_targets & Info(target).highway_bit) != 0;
}

std::vector<Target> SupportedTargets() {
  std::vector<Target> supported;
  for (Target target : kBuilt) {
    if (IsSupported(target)) supported.push_back(target);
  }
  return supported;
}

Target BestTarget() {
  const std::vector<Target> supported = SupportedTargets();
  if (supported.empty())
    Fail(ErrorKind::kUnsupported, "this CPU runs none of the SIMD targets of this build");
  return supported.back();
}

int64_t Level2CacheBytes() {
  // The system answers 0 where it does not know, and a cache that cores share is no use beyond the upper
  // limit.
  static const int64_t bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 512 << 10, 2 << 20);
  return bytes;
}

void FailTargetNotBuilt(Target target) {
  Fail(ErrorKind::kUnsupported, "this build has no kernels for ", TargetName(target));
}

}  // namespace graphweld::kernels
