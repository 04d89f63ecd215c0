// Blocked weights times activations that are rounded to int8, with a scale for each group of a row. Within a
// group the sum is an exact integer on every target; the groups are then added as floats, in order.
#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/gemm/product_kernel.h"

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/blocked/int8_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/blocked/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<int8_t, FloatTag> kSignedBytes;
constexpr hn::Repartition<int16_t, FloatTag> kShorts;
constexpr hn::Repartition<int32_t, FloatTag> kInts;
using Shorts = hn::Vec<decltype(kShorts)>;

// Where no instruction adds four products to 32 bits, pairs of products are added to 16. Each lane's two
// halves then hold 16 products of a group, and with codes of four bits those stay within 16 * 15 * 128. So
// there, eight bits are multiplied as two planes of four.
constexpr bool kHasDotProduct = HWY_ARCH_ARM || HWY_TARGET <= HWY_AVX3_DL;
using Partial = std::conditional_t<kHasDotProduct, hn::Vec<decltype(kInts)>, Shorts>;
constexpr int PlanesOf(int bits) { return bits == 8 && !kHasDotProduct ? 2 : 1; }

// A group of a packed row. Only as many codes are stored as the group has.
struct RowGroup {
  float scale;
  // sum(a * (w - zero)) = sum(a * w) - zero * sum(a). This is -sum(a), as an int16 for each half of a lane.
  // Where one zero point serves all weights and planes, it is that product, as a lane of Partial.
  uint32_t correction;
  int8_t codes[32];
};
constexpr int64_t kRowGroupHeader = offsetof(RowGroup, codes);

HWY_INLINE bool CorrectsInRows(const BlockedLayout& layout, int planes) {
  return !layout.has_zero_points && planes == 1;
}

// Enough for groups of either size.
int64_t PackedRowsBytes(int64_t rows, int64_t depth) {
  return rows * CeilDiv(depth, 32) * (32 + 2 * kRowGroupHeader);
}

// Compared as integers, a NaN is the largest.
template <int kSize>
HWY_INLINE float LargestMagnitude(const float* x) {
  const auto magnitudes = [&](int i)
                              HWY_ATTR { return hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, x + i))); };
  auto largest = magnitudes(0);
  HWY_UNROLL(8)
  for (int i = kLanes; i < kSize; i += kLanes) largest = hn::Max(largest, magnitudes(i));
  return hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kInts, largest)));
}

// Writes the codes of x * factor, and their correction.
template <int kSize>
HWY_INLINE void QuantizeGroup(const float* x, float factor, bool corrects, int zero_point, RowGroup* group) {
  constexpr hn::Rebind<int8_t, FloatTag> bytes;
  const Floats rounder = hn::Set(kFloats, 0x1.8p23f), factors = hn::Set(kFloats, factor);
  auto sums = hn::Zero(kInts);
  HWY_UNROLL(8)
  for (int i = 0; i < kSize; i += kLanes) {
    const Floats shifted = hn::Add(hn::Mul(hn::LoadU(kFloats, x + i), factors), rounder);
    const auto codes = hn::Sub(hn::BitCast(kInts, shifted), hn::BitCast(kInts, rounder));
    sums = hn::Add(sums, codes);
    hn::StoreU(hn::DemoteTo(bytes, codes), bytes, group->codes + i);
  }
  if (kHasDotProduct && corrects) {
    group->correction = static_cast<uint32_t>(hn::ReduceSum(kInts, sums)) * -zero_point;
    return;
  }
  // The first two codes of each quad are added in the lower half of a lane, and the others in the upper.
  const auto halves = hn::Mul(sums, hn::Dup128VecFromValues(kInts, 1, 1, 1 << 16, 1 << 16));
  const auto both = static_cast<uint32_t>(hn::ReduceSum(kInts, halves));
  const int low = static_cast<int16_t>(both), high = static_cast<int16_t>((both - low) >> 16);
  const int multiple = corrects ? -zero_point : -1;
  group->correction =
      (static_cast<uint32_t>(multiple * low) & 0xffff) | static_cast<uint32_t>(multiple * high) << 16;
}

// A group's scale takes its largest magnitude to 127, and is NaN if that is not finite. Each stage goes over
// several groups, since one group's reductions and division are a single long chain.
template <int kSize>
void QuantizeGroups(const float* x, int64_t groups, bool corrects, int zero_point, std::byte* to) {
  constexpr int64_t kTogether = 16;
  constexpr float kLeast = 0x1p-120f;  // 127 over anything smaller may overflow.
  for (; groups > 0; groups -= kTogether) {
    const int64_t count = std::min(groups, kTogether);
    HWY_ALIGN float scales[kTogether] = {}, factors[kTogether];
    for (int64_t i = 0; i < count; ++i) scales[i] = LargestMagnitude<kSize>(x + i * kSize);
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats top = hn::LoadU(kFloats, scales + i), most = hn::Set(kFloats, 127);
      hn::StoreU(hn::IfThenElseZero(hn::Ge(top, hn::Set(kFloats, kLeast)), hn::Div(most, top)), kFloats,
                 factors + i);
      hn::StoreU(hn::Add(hn::Div(top, most), hn::Sub(top, top)), kFloats, scales + i);
    }
    for (int64_t i = 0; i < count; ++i, x += kSize, to += kRowGroupHeader + kSize) {
      auto* const group = reinterpret_cast<RowGroup*>(to);
      group->scale = scales[i];
      QuantizeGroup<kSize>(x, factors[i], corrects, zero_point, group);
    }
  }
}

template <int kSize>
void QuantizeRow(const float* x, int64_t depth, bool corrects, int zero_point, std::byte* to) {
  const int64_t whole = depth / kSize;
  QuantizeGroups<kSize>(x, whole, corrects, zero_point, to);
  if (depth % kSize == 0) return;
  float last[kSize] = {};
  std::copy(x + whole * kSize, x + depth, last);
  QuantizeGroups<kSize>(last, 1, corrects, zero_point, to + whole * (kRowGroupHeader + kSize));
}

template <int kPlanes>
void QuantizeRows(const Gemm& gemm, int64_t rows, void* packed) {
  const BlockedLayout& layout = BlockedLayout::Of(gemm.b);
  const auto quantize = layout.group_size == 32 ? QuantizeRow<32> : QuantizeRow<16>;
  for (int64_t row = 0; row < rows; ++row) {
    quantize(static_cast<const float*>(gemm.a) + row * gemm.a_stride, gemm.b.depth,
             CorrectsInRows(layout, kPlanes), layout.zero_point,
             static_cast<std::byte*>(packed) + PackedRowsBytes(row, gemm.b.depth));
  }
}

// A group of weights where it is packed. A quad is four successive rows.
template <int kBits>
struct PackedGroup {
  static constexpr int kPlanes = PlanesOf(kBits), kFieldBits = kBits / kPlanes;

  static HWY_INLINE Bytes Field(Words words, int index) {
    const Bytes shifted = hn::BitCast(kBytes, hn::ShiftRightSame(words, index * kFieldBits));
    return kFieldBits == 8 ? shifted : hn::And(shifted, hn::Set(kBytes, (1 << kFieldBits) - 1));
  }
  HWY_INLINE Bytes Codes(int quad, int plane, int v) const {
    constexpr int kQuadsPerWord = 8 / kBits;
    return Field(reader.Word(quad / kQuadsPerWord, v), quad % kQuadsPerWord + plane);
  }
  HWY_INLINE Shorts Zeros(int plane, int v) const {
    const Words zeros = hn::BitCast(kWords, Field(reader.ZeroPoints(v), plane));
    return hn::BitCast(kShorts, hn::Or(zeros, hn::ShiftLeft<16>(zeros)));
  }
  HWY_INLINE Floats Scales(int v) const { return reader.Scales(v); }

  PanelReader<kBits> reader;
};

// The same in a slab.
template <int kPlaneCount>
struct UnpackedGroup {
  static constexpr int kPlanes = kPlaneCount;

  HWY_INLINE Bytes Codes(int quad, int plane, int v) const { return hn::Load(kBytes, codes[quad][plane][v]); }
  HWY_INLINE Shorts Zeros(int plane, int v) const { return hn::Load(kShorts, zeros[plane][v]); }
  HWY_INLINE Floats Scales(int v) const { return hn::Load(kFloats, scales[v]); }

  HWY_ALIGN int16_t zeros[kPlanes][kPanelVectors][2 * kLanes];
  uint8_t codes[8][kPlanes][kPanelVectors][4 * kLanes];
  float scales[kPanelVectors][kLanes];
};

// Calls visit(i) for each i below kCount, unrolled.
template <int kCount, class Visit>
HWY_INLINE void Unrolled(Visit visit) {
  HWY_UNROLL(16)
  for (int i = 0; i < kCount; ++i) visit(i);
}
#define GRAPHWELD_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_INLINE Words BroadcastWord(const void* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kWords, word);
}

// Arm's dot product takes two operands of one sign, and codes of under eight bits are signed bytes too.
template <bool kWholeBytes, class Sum>
HWY_INLINE Sum AddQuad(Bytes codes, Words quad, Sum sum) {
  const auto a = hn::BitCast(kSignedBytes, quad);
  if constexpr (std::is_same_v<Sum, Shorts>) {
    sum = hn::Add(sum, hn::SatWidenMulPairwiseAdd(kShorts, codes, a));
  } else if constexpr (HWY_ARCH_ARM && !kWholeBytes) {
    sum = hn::SumOfMulQuadAccumulate(kInts, hn::BitCast(kSignedBytes, codes), a, sum);
  } else {
    sum = hn::SumOfMulQuadAccumulate(kInts, codes, a, sum);
  }
#if HWY_ARCH_X86
  // Left to itself, GCC makes all the products of a group before it adds any, and spills them.
  auto raw = sum.raw;
  asm volatile("" : "+v"(raw));
  sum.raw = raw;
#endif
  return sum;
}

template <class Sum>
HWY_INLINE Sum Correction(Shorts zeros, Shorts sums) {
  if constexpr (std::is_same_v<Sum, Shorts>) {
    return hn::Mul(zeros, sums);
  } else {
    return hn::WidenMulPairwiseAdd(kInts, zeros, sums);
  }
}

template <class Sum, int kPlanes>
HWY_INLINE Floats Total(const Sum (&planes)[kPlanes]) {
  if constexpr (std::is_same_v<Sum, Shorts>) {
    auto total = hn::WidenMulPairwiseAdd(kInts, planes[0], hn::Set(kShorts, 1));
    if constexpr (kPlanes == 2)
      total = hn::Add(total, hn::WidenMulPairwiseAdd(kInts, planes[1], hn::Set(kShorts, 16)));
    return hn::ConvertTo(kFloats, total);
  } else {
    return hn::ConvertTo(kFloats, planes[0]);
  }
}

// Adds the products of one group to `sums`, which are those of the panel's vectors from `first` on. `a` is
// that group of the first row.
template <bool kWholeBytes, class Group, int kRows, int kColumnVectors>
HWY_INLINE void AddGroup(const Group& weights, int first, const std::byte* a, int64_t a_stride, bool is_long,
                         bool corrected, Floats (&sums)[kRows][kColumnVectors]) {
  constexpr int kPlanes = Group::kPlanes, kVectors = kColumnVectors * kPlanes;
  const auto row = [&](int r) { return reinterpret_cast<const RowGroup*>(a + r * a_stride); };
  Partial partials[kRows][kColumnVectors][kPlanes];
  const auto partial = [&](int r, int i) -> Partial& { return partials[r][i / kPlanes][i % kPlanes]; };
  if (corrected) {
    Unrolled<kRows * kVectors>([&](int i) GRAPHWELD_INLINE_LAMBDA {
      partial(i / kVectors, i % kVectors) =
          hn::BitCast(hn::DFromV<Partial>(), BroadcastWord(&row(i / kVectors)->correction));
    });
  } else {
    Unrolled<kRows>([&](int r) GRAPHWELD_INLINE_LAMBDA {
      const Shorts minus_sums = hn::BitCast(kShorts, BroadcastWord(&row(r)->correction));
      Unrolled<kVectors>([&](int i) GRAPHWELD_INLINE_LAMBDA {
        partial(r, i) = Correction<Partial>(weights.Zeros(i % kPlanes, first + i / kPlanes), minus_sums);
      });
    });
  }
  const auto add_quad = [&](int quad) GRAPHWELD_INLINE_LAMBDA {
    Bytes codes[kVectors];
    Unrolled<kVectors>([&](int i) GRAPHWELD_INLINE_LAMBDA {
      codes[i] = weights.Codes(quad, i % kPlanes, first + i / kPlanes);
    });
    Unrolled<kRows>([&](int r) GRAPHWELD_INLINE_LAMBDA {
      const Words left = BroadcastWord(row(r)->codes + 4 * quad);
      Unrolled<kVectors>([&](int i) GRAPHWELD_INLINE_LAMBDA {
        partial(r, i) = AddQuad<kWholeBytes>(codes[i], left, partial(r, i));
      });
    });
  };
  Unrolled<4>(add_quad);
  if (HWY_LIKELY(is_long)) Unrolled<4>([&](int quad) GRAPHWELD_INLINE_LAMBDA { add_quad(4 + quad); });
  Unrolled<kRows>([&](int r) GRAPHWELD_INLINE_LAMBDA {
    const Floats scale = Broadcast(row(r)->scale);
    Unrolled<kColumnVectors>([&](int v) GRAPHWELD_INLINE_LAMBDA {
      sums[r][v] = hn::MulAdd(Total(partials[r][v]), hn::Mul(scale, weights.Scales(first + v)), sums[r][v]);
    });
  });
}

template <int kPlanes>
struct IntegerSlab {
  static constexpr int64_t kGroups = kSlabBytes / sizeof(UnpackedGroup<kPlanes>);

  UnpackedGroup<kPlanes> groups[kGroups];
};

// A tile has an integer and a float sum for each element, so it is two vectors wide. With 16 registers, the
// float sums stay in memory.
constexpr int kTileVectors = 2;
constexpr bool kHas32Registers = kPanelVectors > kTileVectors;

template <bool kWholeBytes, int kPlanes, int kRows>
void MultiplyIntegerTile(const BlockedTile& panel, const IntegerSlab<kPlanes>& slab) {
  const int64_t size = panel.layout->group_size, a_stride = panel.a_stride;
  const bool corrected = CorrectsInRows(*panel.layout, kPlanes);
  HWY_UNROLL(1)
  for (int first = 0; first * kLanes < panel.columns; first += kTileVectors) {
    const BlockedTile tile = panel.FromColumn(first * kLanes);
    Floats sums[kRows][kTileVectors];
    StartSums(tile, sums);
    const std::byte* a = tile.a;
    const UnpackedGroup<kPlanes>* group = slab.groups;
    for (int64_t left = tile.depth; left > 0; left -= size, a += kRowGroupHeader + size) {
      if constexpr (!kHas32Registers) asm volatile("" : : "r"(sums) : "memory");
      AddGroup<kWholeBytes>(*group++, first, a, a_stride, size == 32, corrected, sums);
    }
    StoreSums(tile, sums);
  }
}

template <int kBits>
struct IntegerArithmetic {
  static constexpr int kPlanes = PlanesOf(kBits);
  static constexpr bool kWholeBytes = kBits / kPlanes == 8;
  using Slab = IntegerSlab<kPlanes>;
  // The sums, a row of codes, a quad of A and a product fill the registers.
  static constexpr int kHeight = kHas32Registers ? (kPlanes == 2 ? 4 : 6) : (kPlanes == 2 ? 2 : 5);
  template <int kRows>
  static constexpr auto kTile = MultiplyIntegerTile<kWholeBytes, kPlanes, std::min(kRows, kHeight)>;
  static constexpr void (*kTiles[])(const BlockedTile&, const Slab&) = {kTile<1>, kTile<2>, kTile<3>,
                                                                        kTile<4>, kTile<5>, kTile<6>};

  static Fit FitOf(const ProductShape& shape) {
    const bool has_whole_groups = shape.block_size % 16 == 0 || shape.block_size >= shape.depth;
    return shape.may_round_left && has_whole_groups && IsBlockedProduct(shape) ? Fit::kPreferred
                                                                               : Fit::kUnfit;
  }
  static int64_t SlabDepth(const BlockedLayout& layout) { return Slab::kGroups * layout.group_size; }
  static int64_t RowBytes(const Gemm& gemm) { return PackedRowsBytes(1, gemm.b.depth); }
  static int64_t OffsetOf(const BlockedLayout& layout, int64_t k) {
    return k + k / layout.group_size * kRowGroupHeader;
  }

  static void Unpack(const BlockedLayout& stored, const std::byte* panel, int64_t k, int64_t depth,
                     Slab& slab) {
    const BlockedLayout layout = stored;  // The copy is known not to change as the slab is written.
    PackedGroup<kBits> from = {{layout, panel, k}};
    for (auto* to = slab.groups; depth > 0; depth -= layout.group_size, ++to, from.reader.Next()) {
      Unrolled<kPanelVectors>([&](int v) GRAPHWELD_INLINE_LAMBDA {
        hn::Store(from.Scales(v), kFloats, to->scales[v]);
        Unrolled<kPlanes>([&](int plane) GRAPHWELD_INLINE_LAMBDA {
          if (!CorrectsInRows(layout, kPlanes)) hn::Store(from.Zeros(plane, v), kShorts, to->zeros[plane][v]);
          Unrolled<8>([&](int quad) GRAPHWELD_INLINE_LAMBDA {
            if (quad < 4 || layout.group_size == 32)
              hn::Store(from.Codes(quad, plane, v), kBytes, to->codes[quad][plane][v]);
          });
        });
      });
    }
  }

  static void MultiplyRow(const BlockedTile& tile, const std::byte* panel) {
    Floats sums[1][kPanelVectors];
    StartSums(tile, sums);
    const BlockedLayout& layout = *tile.layout;
    const int64_t size = layout.group_size;
    PackedGroup<kBits> group = {{layout, panel, 0}};
    const std::byte* a = tile.a;
    for (int64_t left = tile.depth; left > 0;
         left -= size, a += kRowGroupHeader + size, group.reader.Next()) {
      group.reader.PrefetchAhead();
      AddGroup<kWholeBytes>(group, 0, a, 0, size == 32, CorrectsInRows(layout, kPlanes), sums);
    }
    StoreSums(tile, sums);
  }
};

#undef GRAPHWELD_INLINE_LAMBDA

template <int kBits>
constexpr ProductKernel KernelOnInt8Rows(std::string_view name, ElementTypes weights) {
  ProductKernel kernel = KernelOnBlocks<IntegerArithmetic<kBits>>(name, weights);
  kernel.packed_rows_bytes = PackedRowsBytes;
  kernel.pack_rows = QuantizeRows<PlanesOf(kBits)>;
  return kernel;
}

}  // namespace

constexpr ProductKernel kBlockedIntegerKernels[] = {
    KernelOnInt8Rows<2>("w2a8", {ElementType::kInt2, ElementType::kUint2}),
    KernelOnInt8Rows<4>("w4a8", {ElementType::kInt4, ElementType::kUint4}),
    KernelOnInt8Rows<8>("w8a8", {ElementType::kInt8, ElementType::kUint8})};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

std::span<const ProductKernel> BlockedIntegerKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kBlockedIntegerKernels);
}

}  // namespace graphweld::kernels
#endif
