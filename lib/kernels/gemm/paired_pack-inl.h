// The operands of the paired GEMM: their scales and their layout. Compiled for the targets that have it.

#if defined(GRAPHWELD_KERNELS_PAIRED_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_PAIRED_PACK_INL_H_
#undef GRAPHWELD_KERNELS_PAIRED_PACK_INL_H_
#else
#define GRAPHWELD_KERNELS_PAIRED_PACK_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/transpose-inl.h"
#include "support/integers.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::paired {

// Beside the sums, a pair needs four registers of B, two of A and two for its factors: 8 + 8 of 16 registers.
constexpr int kVectors = 2;
constexpr int64_t kWidth = kVectors * kLanes;
constexpr int64_t kHeight = HWY_TARGET == HWY_AVX3 ? 8 : 4;

// Of this many terms, the first two are paired. Three give the adders and the multipliers equal work. The
// smaller tile is bound by its loads, and is no slower with four.
constexpr int kTerms = HWY_TARGET == HWY_AVX3 ? 3 : 4;

// The depth comes in groups of vectors. With three terms a group is three vectors: lane t of the first two is
// a pair, and of the third the term that goes with it. The last group may use fewer lanes: an even number,
// filled up with zeros. Four terms divide a vector, so they stay side by side, and A is read in its order.
constexpr int kGroupVectors = kTerms == 3 ? 3 : 1;
constexpr int64_t kGroup = kGroupVectors * kLanes;
constexpr int64_t kDepthUnroll = 2 * kTerms;

inline int64_t PaddedDepth(int64_t depth) { return RoundUp(depth, kDepthUnroll); }

// The lanes in use in the group that holds row k.
inline int64_t LanesOfGroup(int64_t k, int64_t depth) {
  return std::min(kGroup, PaddedDepth(depth) - (k - k % kGroup)) / kGroupVectors;
}

// B before packing: element (k, j) is scale * data[k * depth_stride + j * column_stride].
struct StridedMatrix {
  const float* data;
  int64_t depth, columns, depth_stride, column_stride;
  float scale;
};

// B after scaling and packing.
struct PairedMatrix {
  const float* data = nullptr;
  int64_t depth = 0;
  int64_t columns = 0;
};

// B is the scale of each of its rows, then panels. A panel is its columns' scales, their sums of -b0 b1, and
// its rows in the order of their use.
inline int64_t PanelSize(int64_t depth) { return (2 + PaddedDepth(depth)) * kWidth; }
inline int64_t PanelOffset(int64_t depth, int64_t column) {
  return RoundUp(depth, kGroup) + column / kWidth * PanelSize(depth);
}
inline int64_t PackedSize(int64_t depth, int64_t columns) {
  return PanelOffset(depth, RoundUp(columns, kWidth));
}
inline int64_t PlaceOfRow(int64_t k, int64_t depth) {
  const int64_t lanes = LanesOfGroup(k, depth), within = k % kGroup;
  return k - within + within % lanes * kGroupVectors + within / lanes;
}

inline int64_t RowAtPlace(int64_t place, int64_t depth) {
  const int64_t within = place % kGroup;
  return place - within + within % kGroupVectors * LanesOfGroup(place, depth) + within / kGroupVectors;
}

// A is tiles. A tile is its rows' scales, their sums of -a0 a1, and [vector along the depth][row][lane].
// A row that is stored as it came, to be multiplied in the ordinary way, has the scale kOrdinaryRow.
constexpr int64_t kTileHeader = 2 * kHeight;
constexpr float kOrdinaryRow = -1;
static_assert(kTileHeader % kLanes == 0);

constexpr int64_t kLanesOfTile = kHeight * kLanes;  // From one vector of a row of A to its next.

// Of the first row's term at this place, after the header.
inline int64_t OffsetInTile(int64_t place) {
  const int64_t within = place % kGroup;
  return (place - within) * kHeight + within % kGroupVectors * kLanesOfTile + within / kGroupVectors;
}

inline int64_t TileSize(int64_t depth) { return kTileHeader + RoundUp(depth, kGroup) * kHeight; }
inline int64_t PackedRowsSize(int64_t rows, int64_t depth) {
  return CeilDiv(rows, kHeight) * TileSize(depth);
}

// Three scales within the root of this range can be multiplied without overflow or underflow.
inline bool IsModerate(float mean_square) { return mean_square > 0x1p-72f && mean_square < 0x1p72f; }

// The power of two nearest to the root.
inline float ScaleFor(float mean_square) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(std::sqrt(2 * mean_square)) & 0x7f800000);
}

inline float Inverse(float scale) { return scale == 0 ? 0 : 1 / scale; }

// Operands that are all positive would make the sums of a0 a1 or b0 b1 far larger than the product. A sign
// from a hash, given to row k of B and column k of A alike, lets them cancel.
inline float SignFor(int64_t k) {
  const uint64_t mixed = k * 0x9e3779b97f4a7c15;
  return ((mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15) >> 63 ? -1 : 1;
}

// Rows [first, first + count) of one panel of B, unscaled and with zeros past the last column.
inline void ReadRows(const StridedMatrix& b, int64_t first, int64_t count, int64_t column, float* to) {
  const float* from = b.data + first * b.depth_stride + column * b.column_stride;
  const int64_t columns = std::min(kWidth, b.columns - column);
  if (columns < kWidth) std::fill_n(to, count * kWidth, 0.0f);
  if (b.depth_stride == 1) return TransposeMatrix(from, b.column_stride, columns, count, to, kWidth);
  for (int64_t k = 0; k < count; ++k, from += b.depth_stride, to += kWidth) {
    if (b.column_stride == 1 && columns == kWidth) {
      for (int64_t j = 0; j < kWidth; j += kLanes) hn::Store(hn::LoadU(kFloats, from + j), kFloats, to + j);
    } else {
      for (int64_t j = 0; j < columns; ++j) to[j] = from[j * b.column_stride];
    }
  }
}

// Copies a group's rows into every panel and finds their scales.
inline bool PlaceGroup(const StridedMatrix& b, int64_t first, float* packed) {
  const int64_t count = std::min(kGroup, b.depth - first);
  HWY_ALIGN float rows[kGroup * kWidth];
  Floats squares[kGroup], largest[kGroup];
  int64_t places[kGroup];
  for (int64_t k = 0; k < count; ++k) places[k] = PlaceOfRow(first + k, b.depth);
  for (int64_t k = 0; k < count; ++k) squares[k] = largest[k] = hn::Zero(kFloats);
  for (int64_t column = 0; column < b.columns; column += kWidth) {
    ReadRows(b, first, count, column, rows);
    float* const panel = packed + PanelOffset(b.depth, column) + 2 * kWidth;
    if (count < kGroup) std::fill(panel + first * kWidth, panel + PaddedDepth(b.depth) * kWidth, 0.0f);
    for (int64_t k = 0; k < count; ++k) {
      float* const to = panel + places[k] * kWidth;
      for (int64_t j = 0; j < kWidth; j += kLanes) {
        const Floats x = hn::Mul(hn::Load(kFloats, rows + k * kWidth + j), hn::Set(kFloats, b.scale));
        squares[k] = hn::MulAdd(x, x, squares[k]);
        largest[k] = hn::Max(largest[k], hn::Abs(x));
        hn::Store(x, kFloats, to + j);
      }
    }
  }
  for (int64_t k = 0; k < count; ++k) {
    const float mean_square = hn::ReduceSum(kFloats, squares[k]) / b.columns;
    const bool zeros = mean_square == 0 && hn::ReduceMax(kFloats, largest[k]) == 0;
    if (!zeros && !IsModerate(mean_square)) return false;
    packed[first + k] = ScaleFor(mean_square) * SignFor(first + k);
  }
  return true;
}

// Scales one vector of a panel's columns. A column is uneven when over a quarter of its elements are tiny:
// then it ignores much of a row of A, whose rounding errors it would receive all the same.
inline bool BalanceColumns(const float* row_scales, int64_t depth, float* panel) {
  constexpr float kTiny = 1.0f / 64;
  float* const rows = panel + 2 * kWidth;
  Floats squares = hn::Zero(kFloats), largest = squares, tiny = squares, pairs = squares;
  int64_t used_rows = 0;
  for (int64_t place = 0; place < PaddedDepth(depth); ++place) {
    const int64_t k = RowAtPlace(place, depth);
    float* const row = rows + place * kWidth;
    const Floats weights = hn::Load(kFloats, row);
    const Floats x = hn::Mul(weights, hn::Set(kFloats, Inverse(row_scales[k])));
    squares = hn::MulAdd(x, x, squares);
    largest = hn::Max(largest, hn::Abs(weights));
    hn::Store(x, kFloats, row);
    used_rows += row_scales[k] != 0;
  }
  HWY_ALIGN float inverses[kLanes];
  for (int64_t j = 0; j < kLanes; ++j) {
    const float mean_square = hn::ExtractLane(squares, j) / depth;
    if (hn::ExtractLane(largest, j) != 0 && !IsModerate(mean_square)) return false;
    panel[j] = ScaleFor(mean_square);
    inverses[j] = Inverse(panel[j]);
  }
  const Floats inverse = hn::Load(kFloats, inverses);
  for (int64_t place = 0; place < PaddedDepth(depth); ++place) {
    float* const row = rows + place * kWidth;
    const Floats x = hn::Mul(hn::Load(kFloats, row), inverse);
    tiny =
        hn::Add(tiny, hn::IfThenElseZero(hn::Lt(hn::Abs(x), hn::Set(kFloats, kTiny)), hn::Set(kFloats, 1)));
    hn::Store(x, kFloats, row);
    if (place % kTerms == 1) pairs = hn::NegMulAdd(x, hn::Load(kFloats, row - kWidth), pairs);
  }
  hn::Store(pairs, kFloats, panel + kWidth);
  const int64_t most_tiny = PaddedDepth(depth) - used_rows + used_rows / 4;
  const auto uneven = hn::Gt(tiny, hn::Set(kFloats, static_cast<float>(most_tiny)));
  return hn::AllFalse(kFloats, hn::And(uneven, hn::Ne(largest, hn::Zero(kFloats))));
}

inline bool Pack(const StridedMatrix& b, float* packed) {
  std::fill(packed + b.depth, packed + RoundUp(b.depth, kGroup), 0.0f);
  for (int64_t first = 0; first < b.depth; first += kGroup) {
    if (!PlaceGroup(b, first, packed)) return false;
  }
  for (int64_t column = 0; column < RoundUp(b.columns, kWidth); column += kLanes) {
    if (!BalanceColumns(packed, b.depth, packed + PanelOffset(b.depth, column) + column % kWidth))
      return false;
  }
  return true;
}

// The mean square of a row of A once its columns have taken the scales of B's rows.
HWY_INLINE float ScaledMeanSquare(const float* row, const float* scales, int64_t depth) {
  Floats squares[kTerms];
  HWY_UNROLL(4)
  for (int part = 0; part < kTerms; ++part) squares[part] = hn::Zero(kFloats);
  const auto add = [&](int64_t k, int64_t lanes, Floats& sum) HWY_ATTR {
    const Floats x = hn::Mul(LoadUpTo(row + k, lanes), hn::Load(kFloats, scales + k));
    sum = hn::MulAdd(x, x, sum);
  };
  int64_t k = 0;
  for (; k + kTerms * kLanes <= depth; k += kTerms * kLanes) {
    HWY_UNROLL(4)
    for (int part = 0; part < kTerms; ++part) add(k + part * kLanes, kLanes, squares[part]);
  }
  for (; k < depth; k += kLanes) add(k, depth - k, squares[0]);
  HWY_UNROLL(4)
  for (int part = 1; part < kTerms; ++part) squares[0] = hn::Add(squares[0], squares[part]);
  return hn::ReduceSum(kFloats, squares[0]) / depth;
}

// Stores change(x, k) for each vector x of a row, which begins at row[k]. Returns the lanes' sums of -a0 a1.
template <class Change>
HWY_INLINE Floats PlaceRow(const float* row, int64_t depth, float* to, Change change) {
  Floats pairs = hn::Zero(kFloats), other_pairs = pairs;  // They take turns, to hide the latency.
  const auto place_group = [&](int64_t first, int64_t lanes, auto load) HWY_ATTR {
    Floats terms[kGroupVectors];
    HWY_UNROLL(3)
    for (int i = 0; i < kGroupVectors; ++i) {
      terms[i] = change(load(first + i * lanes), first + i * lanes);
      hn::Store(terms[i], kFloats, to + (first + i * kLanes) * kHeight);
    }
    const Floats partners = kTerms == 3 ? terms[1 % kGroupVectors] : hn::Reverse2(kFloats, terms[0]);
    // Not std::exchange: it is compiled for the baseline CPU, and returns half a vector unless it is inlined.
    const Floats sum = hn::NegMulAdd(terms[0], partners, pairs);
    pairs = other_pairs;
    other_pairs = sum;
  };
  int64_t first = 0;
  for (; first + kGroup <= depth; first += kGroup)
    place_group(first, kLanes, [&](int64_t k) HWY_ATTR { return hn::LoadU(kFloats, row + k); });
  if (first < depth) {
    const int64_t lanes = LanesOfGroup(first, depth);
    place_group(first, lanes, [&](int64_t k) HWY_ATTR {
      return hn::LoadN(kFloats, row + std::min(k, depth), std::clamp<int64_t>(depth - k, 0, lanes));
    });
  }
  pairs = hn::Add(pairs, other_pairs);
  return kTerms == 3 ? pairs : hn::Mul(pairs, hn::Dup128VecFromValues(kFloats, 1, 0, 0, 0));
}

// `to` is the row's scale in its tile, and `lanes` its first vector.
HWY_INLINE void PackRow(const float* row, float mean_square, const PairedMatrix& b, float* to, float* lanes) {
  const int64_t depth = b.depth;
  const float* const scales = b.data;
  if (!IsModerate(mean_square) && std::any_of(row, row + depth, [](float x) { return x != 0; })) {
    PlaceRow(row, depth, lanes, [](Floats x, int64_t) HWY_ATTR { return x; });
    to[0] = kOrdinaryRow;
    to[kHeight] = 0;
    return;
  }
  to[0] = ScaleFor(mean_square);
  const Floats inverse = hn::Set(kFloats, Inverse(to[0]));
  to[kHeight] = hn::ReduceSum(kFloats, PlaceRow(row, depth, lanes, [&](Floats x, int64_t k) HWY_ATTR {
                                return hn::Mul(hn::Mul(x, hn::LoadU(kFloats, scales + k)), inverse);
                              }));
}

inline void PackRows(const float* a, int64_t a_stride, int64_t rows, const PairedMatrix& b, float* packed) {
  for (int64_t first = 0; first < rows; first += kHeight, packed += TileSize(b.depth)) {
    const int64_t count = std::min(kHeight, rows - first);
    if (count < kHeight) std::fill_n(packed, TileSize(b.depth), 0.0f);
    float mean_squares[kHeight];  // All of them first, so that the latencies of their sums overlap.
    for (int64_t r = 0; r < count; ++r)
      mean_squares[r] = ScaledMeanSquare(a + (first + r) * a_stride, b.data, b.depth);
    for (int64_t r = 0; r < count; ++r)
      PackRow(a + (first + r) * a_stride, mean_squares[r], b, packed + r, packed + kTileHeader + r * kLanes);
  }
}

}  // namespace graphweld::kernels::HWY_NAMESPACE::paired
HWY_AFTER_NAMESPACE();

#endif
