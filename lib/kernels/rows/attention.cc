// Scores are held transposed, with a query in each vector lane. Softmax then needs no sums across lanes, keys
// are read where they lie, and the scores are already laid out as the left operand of the second product.
// Keys come in blocks, with the running maximum and sum of "online softmax" (Milakov and Gimelshein, 2018).

#include "kernels/rows/attention.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "kernels/simd/dispatch.h"
#include "support/integers.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/rows/attention.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/simd/lanes-inl.h"
#include "kernels/simd/math-inl.h"
#include "kernels/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();

constexpr int64_t kPanel = 2 * kLanes;             // The width of a register tile.
constexpr int64_t kPanelsPerUnit = 4;              // They share a block of keys and values while it is in L2.
constexpr int64_t kKeyBlock = 16384 / 4 / kPanel;  // A panel's scores take half of L1.
constexpr int64_t kFewQueries = 3;  // Up to here, lanes are better spent on the head's elements.

// c[r][0..width) = c[r] * keep[r] + sum over k of a[r * a_row + k * a_depth] * b[k * kPanel ..].
// Without `keep`, c is only written.
struct Product {
  const float* a;
  int64_t a_row, a_depth;
  const float* b;
  int64_t depth;
  float* c;
  int64_t c_stride;
  const float* keep;
};

template <int kRows, int kVectors>
HWY_INLINE void MultiplyTile(const Product& p, int64_t row) {
  Floats sums[kRows][kVectors];
  float* const c = p.c + row * p.c_stride;
  const int64_t c_stride = p.c_stride, a_row = p.a_row, a_depth = p.a_depth;
  HWY_UNROLL(12)
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int r = i / kVectors, v = i % kVectors;
    sums[r][v] =
        p.keep ? hn::Mul(hn::Load(kFloats, c + r * c_stride + v * kLanes), hn::Set(kFloats, p.keep[row + r]))
               : hn::Zero(kFloats);
  }
  const float* a = p.a + row * a_row;
  HWY_UNROLL(2)
  for (const float *b = p.b, *end = b + p.depth * kPanel; b != end; b += kPanel, a += a_depth) {
    Floats right[kVectors];
    HWY_UNROLL(2)
    for (int v = 0; v < kVectors; ++v) right[v] = hn::Load(kFloats, b + v * kLanes);
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      const Floats left = Broadcast(a[r * a_row]);
      HWY_UNROLL(2)
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Accumulate(left, right[v], sums[r][v]);
    }
  }
  HWY_UNROLL(12)
  for (int i = 0; i < kRows * kVectors; ++i) {
    hn::Store(sums[i / kVectors][i % kVectors], kFloats, c + i / kVectors * c_stride + i % kVectors * kLanes);
  }
}

// Tiles of fewer than four rows wait on the latency of multiply-add, so the last rows are shared out evenly.
template <int kVectors>
HWY_NOINLINE void Multiply(const Product& p, int64_t rows) {
  for (int64_t row = 0; row < rows;) {
    const int64_t left = rows - row;
    if (left > 9 || left == 6) {
      MultiplyTile<6, kVectors>(p, row), row += 6;
    } else if (left == 9 || left == 5) {
      MultiplyTile<5, kVectors>(p, row), row += 5;
    } else if (left >= 4) {
      MultiplyTile<4, kVectors>(p, row), row += 4;
    } else if (left == 3) {
      MultiplyTile<3, kVectors>(p, row), row += 3;
    } else {
      MultiplyTile<1, kVectors>(p, row), row += 1;
    }
  }
}

// One more than the last key that a query can see. If a mask hides every key, their scores still decide.
int64_t VisibleKeys(const Attention& a, const float* mask, int64_t query) {
  const int64_t limit = a.causal ? std::clamp<int64_t>(query + a.causal_offset + 1, 0, a.keys) : a.keys;
  if (!mask) return limit;
  const Floats hidden = hn::Set(kFloats, Attention::kMaskedOut);
  int64_t end = limit;
  while (end >= kLanes && hn::AllTrue(kFloats, hn::Lt(hn::LoadU(kFloats, mask + end - kLanes), hidden)))
    end -= kLanes;
  while (end > 0 && mask[end - 1] < Attention::kMaskedOut) --end;
  return end > 0 ? end : limit;
}

// Most of a padding or causal mask is zeros, and looking costs a tenth of transposing and adding them.
bool AreZeros(const float* matrix, int64_t stride, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, matrix += stride) {
    Floats bits = hn::Zero(kFloats);
    ForEachVector(columns, [&](int64_t i, int64_t lanes)
                               HWY_ATTR { bits = hn::Or(bits, LoadUpTo(matrix + i, lanes)); });
    if (!hn::AllTrue(kFloats, hn::Eq(bits, hn::Zero(kFloats)))) return false;
  }
  return true;
}

// The rows of a head lie far apart, where the hardware does not foresee them.
template <typename Element>
HWY_INLINE void PrefetchRows(const Heads<Element>& heads, int64_t batch, int64_t head, int64_t begin,
                             int64_t end, int64_t size) {
  for (int64_t position = begin; position < end; ++position) {
    const float* const row = heads.At(batch, head, position);
    for (int64_t i = 0; i < size; i += 16) __builtin_prefetch(row + i, 0, 2);
  }
}

HWY_NOINLINE void CapScores(float cap, float* scores, int64_t count) {
  const Floats limit = hn::Set(kFloats, cap), inverse = hn::Set(kFloats, 1 / cap);
  MapElements(kFloats, scores, scores, count,
              [&](Floats x) HWY_ATTR { return hn::Mul(limit, Tanh(kFloats, hn::Mul(x, inverse))); });
}

// out = weighted / sum
HWY_INLINE void WriteOutput(const Attention& a, const float* weighted, float sum, float* out) {
  const Floats share = hn::Set(kFloats, sum == 0 && a.zero_if_all_masked ? 0 : 1 / sum);
  MapElements(kFloats, weighted, out, a.value_size, [&](Floats x) HWY_ATTR { return hn::Mul(x, share); });
}

// The running state of up to kPanel queries.
struct QueryPanel {
  int64_t first, count;
  int64_t visible_keys;
  const float* mask;  // The first query's.
  float* queries;     // [head_size][kPanel], scaled.
  float* weighted;    // [kPanel][padded value_size]: the sums of weight times value.
  HWY_ALIGN float largest[kPanel];
  HWY_ALIGN float sum[kPanel];
};

class BlockedAttention {
 public:
  static int64_t ScratchSize(const Attention& a) {
    const int64_t width = RoundUp(a.value_size, kPanel);
    return 2 * kKeyBlock * kPanel + kPanelsPerUnit * kPanel * (a.head_size + width) + a.keys * width;
  }

  BlockedAttention(const Attention& a, float* scratch)
      : a_(a), width_(RoundUp(a.value_size, kPanel)), scores_(scratch), mask_(scores_ + kKeyBlock * kPanel) {
    float* next = mask_ + kKeyBlock * kPanel;
    for (QueryPanel& panel : panels_) {
      panel.queries = next;
      panel.weighted = next + kPanel * a.head_size;
      next = panel.weighted + kPanel * width_;
    }
    values_ = next;
  }

  void Attend(int64_t batch, int64_t head, int64_t first_query) {
    const int64_t key_head = head / (a_.heads / a_.key_heads);
    PackValues(a_.value.At(batch, key_head, 0));
    const int64_t count = HWY_MIN(CeilDiv(a_.queries - first_query, kPanel), kPanelsPerUnit);
    for (int64_t p = 0; p < count; ++p) Begin(panels_[p], batch, head, first_query + p * kPanel);
    for (int64_t first_key = 0; first_key < a_.keys; first_key += kKeyBlock) {
      for (int64_t p = 0; p < count; ++p) {
        QueryPanel& panel = panels_[p];
        const int64_t keys = HWY_MIN(panel.visible_keys - first_key, kKeyBlock);
        if (first_key == 0 && head + 1 < a_.heads) PrefetchHead(batch, head + 1, panel);
        if (keys > 0) AddKeys(panel, a_.key.At(batch, key_head, first_key), first_key, keys);
      }
    }
    for (int64_t i = 0; i < HWY_MIN(a_.queries - first_query, count * kPanel); ++i) {
      const QueryPanel& panel = panels_[i / kPanel];
      WriteOutput(a_, panel.weighted + i % kPanel * width_, panel.sum[i % kPanel],
                  a_.out.At(batch, head, first_query + i));
    }
  }

 private:
  // Each panel of queries fetches the same positions of the next head.
  void PrefetchHead(int64_t batch, int64_t head, const QueryPanel& panel) const {
    const int64_t end = panel.first + panel.count, key_head = head / (a_.heads / a_.key_heads);
    PrefetchRows(a_.query, batch, head, panel.first, end, a_.head_size);
    PrefetchRows(a_.out, batch, head, panel.first, end, a_.value_size);
    PrefetchRows(a_.key, batch, key_head, panel.first, HWY_MIN(end, a_.keys), a_.head_size);
    PrefetchRows(a_.value, batch, key_head, panel.first, HWY_MIN(end, a_.keys), a_.value_size);
  }

  // As [column panel][key][kPanel], unless the last unit left these very values there.
  void PackValues(const float* values) {
    if (std::exchange(packed_, values) == values) return;
    const int64_t keys = a_.keys, size = a_.value_size, stride = a_.value.position_stride;
    for (int64_t key = 0; key < keys; ++key, values += stride) {
      for (int64_t i = 0; i < width_; i += kLanes) {
        const Floats part = i + kLanes <= size ? hn::LoadU(kFloats, values + i)
                                               : LoadUpTo(values + HWY_MIN(i, size), HWY_MAX(size - i, 0));
        hn::Store(part, kFloats, values_ + (i / kPanel * keys + key) * kPanel + i % kPanel);
      }
    }
  }

  void Begin(QueryPanel& panel, int64_t batch, int64_t head, int64_t first) {
    panel.first = first;
    panel.count = HWY_MIN(a_.queries - first, kPanel);
    panel.mask = a_.mask.data ? a_.mask.At(batch, head, first) : nullptr;
    panel.visible_keys = 0;
    for (int64_t i = panel.count - 1; i >= 0 && panel.visible_keys < a_.keys; --i) {
      const float* mask = panel.mask ? panel.mask + i * a_.mask.position_stride : nullptr;
      panel.visible_keys = std::max(panel.visible_keys, VisibleKeys(a_, mask, first + i));
    }
    if (panel.count < kPanel) std::fill_n(panel.queries, a_.head_size * kPanel, 0.0f);
    TransposeMatrix(a_.query.At(batch, head, first), a_.query.position_stride, panel.count, a_.head_size,
                    panel.queries, kPanel);
    const Floats scale = hn::Set(kFloats, a_.scale);
    MapElements(kFloats, panel.queries, panel.queries, a_.head_size * kPanel,
                [&](Floats x) HWY_ATTR { return hn::Mul(x, scale); });
    if (panel.visible_keys == 0) std::fill_n(panel.weighted, kPanel * width_, 0.0f);
    // Finite, so that a score of -infinity less the maximum is never NaN.
    std::fill_n(panel.largest, kPanel, kLowest);
    std::fill_n(panel.sum, kPanel, 0.0f);
  }

  void AddKeys(QueryPanel& panel, const float* key_rows, int64_t first_key, int64_t keys) {
    const Product scores = {key_rows, a_.key.position_stride, 1, panel.queries, a_.head_size, scores_, kPanel,
                            nullptr};
    panel.count > kLanes ? Multiply<2>(scores, keys) : Multiply<1>(scores, keys);
    if (a_.softcap > 0) CapScores(a_.softcap, scores_, keys * kPanel);
    if (panel.mask) AddMask(panel, first_key, keys);
    if (a_.causal) HideFuture(panel, first_key, keys);
    HWY_ALIGN float keep[kPanel];
    for (int64_t lane = 0; lane < panel.count; lane += kLanes) Exponentiate(panel, lane, keys, keep);
    for (int64_t column = 0; column < width_; column += kPanel) {
      Multiply<2>({scores_, 1, kPanel, values_ + column * a_.keys + first_key * kPanel, keys,
                   panel.weighted + column, width_, first_key == 0 ? nullptr : keep},
                  panel.count);
    }
  }

  void AddMask(const QueryPanel& panel, int64_t first_key, int64_t keys) {
    const float* const mask = panel.mask + first_key;
    const bool shared = a_.mask.position_stride == 0;
    if (AreZeros(mask, a_.mask.position_stride, shared ? 1 : panel.count, keys)) return;
    if (!shared) {
      if (panel.count < kPanel) std::fill_n(mask_, keys * kPanel, 0.0f);
      TransposeMatrix(mask, a_.mask.position_stride, panel.count, keys, mask_, kPanel);
    }
    for (int64_t lane = 0; lane < panel.count; lane += kLanes) {
      float* const scores = scores_ + lane;
      const float* const transposed = mask_ + lane;
      for (int64_t key = 0; key < keys; ++key) {
        const Floats addend =
            shared ? hn::Set(kFloats, mask[key]) : hn::Load(kFloats, transposed + key * kPanel);
        hn::Store(hn::Add(hn::Load(kFloats, scores + key * kPanel), addend), kFloats, scores + key * kPanel);
      }
    }
  }

  void HideFuture(const QueryPanel& panel, int64_t first_key, int64_t keys) {
    const int64_t last_seen_by_all = panel.first + a_.causal_offset - first_key;
    for (int64_t key = HWY_MAX(last_seen_by_all + 1, 0); key < keys; ++key) {
      std::fill_n(scores_ + key * kPanel, HWY_MIN(key - last_seen_by_all, kPanel), -kInfinity);
    }
  }

  // Turns one vector of queries' scores into weights; `keep` becomes the factor for their earlier weights.
  void Exponentiate(QueryPanel& panel, int64_t lane, int64_t keys, float* keep) {
    float* const scores = scores_ + lane;
    const Floats before = hn::Load(kFloats, panel.largest + lane);
    Floats even = before, odd = hn::Max(before, hn::Load(kFloats, scores + (keys - 1) * kPanel));
    for (int64_t key = 0; key + 1 < keys; key += 2) {
      even = hn::Max(even, hn::Load(kFloats, scores + key * kPanel));
      odd = hn::Max(odd, hn::Load(kFloats, scores + (key + 1) * kPanel));
    }
    const Floats largest = hn::Max(even, odd);
    Floats sum = hn::Zero(kFloats);
    HWY_UNROLL(2)
    for (int64_t key = 0; key < keys; ++key) {
      const Floats weight = ExpBounded(kFloats, hn::Sub(hn::Load(kFloats, scores + key * kPanel), largest));
      sum = hn::Add(sum, weight);
      hn::Store(weight, kFloats, scores + key * kPanel);
    }
    const Floats factor = ExpBounded(kFloats, hn::Sub(before, largest));
    hn::Store(factor, kFloats, keep + lane);
    hn::Store(largest, kFloats, panel.largest + lane);
    hn::Store(hn::MulAdd(hn::Load(kFloats, panel.sum + lane), factor, sum), kFloats, panel.sum + lane);
  }

  const Attention& a_;
  const int64_t width_;
  float* const scores_;  // [key][kPanel], as is mask_.
  float* const mask_;
  float* values_;
  const float* packed_ = nullptr;
  QueryPanel panels_[kPanelsPerUnit];
};

HWY_INLINE float Dot(const float* x, const float* y, int64_t count) {
  Floats even = hn::Zero(kFloats), odd = even;
  int64_t i = 0;
  for (; i + kPanel <= count; i += kPanel) {
    even = hn::MulAdd(hn::LoadU(kFloats, x + i), hn::LoadU(kFloats, y + i), even);
    odd = hn::MulAdd(hn::LoadU(kFloats, x + i + kLanes), hn::LoadU(kFloats, y + i + kLanes), odd);
  }
  for (; i < count; i += kLanes)
    even = hn::MulAdd(LoadUpTo(x + i, count - i), LoadUpTo(y + i, count - i), even);
  return hn::ReduceSum(kFloats, hn::Add(even, odd));
}

// out = the sum over keys of weights[key] * values[key], kVectors vectors at a time while that many are left.
template <int kVectors>
HWY_INLINE void WeighValues(const Attention& a, const float* weights, int64_t keys, const float* values,
                            int64_t column, float* out) {
  for (; column + (kVectors - 1) * kLanes + (kVectors > 1 ? kLanes : 1) <= a.value_size;
       column += kVectors * kLanes) {
    const int64_t width = kVectors > 1 ? kLanes : HWY_MIN(a.value_size - column, kLanes);
    Floats sums[kVectors];
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(kFloats);
    for (int64_t key = 0; key < keys; ++key) {
      const float* const row = values + key * a.value.position_stride + column;
      HWY_UNROLL(8)
      for (int v = 0; v < kVectors; ++v) {
        const Floats part = kVectors > 1 ? hn::LoadU(kFloats, row + v * kLanes) : LoadUpTo(row, width);
        sums[v] = hn::MulAdd(hn::Set(kFloats, weights[key]), part, sums[v]);
      }
    }
    HWY_UNROLL(8)
    for (int v = 0; v < kVectors; ++v) StoreUpTo(sums[v], out + column + v * kLanes, width);
  }
  if constexpr (kVectors > 1) WeighValues<kVectors / 2>(a, weights, keys, values, column, out);
}

// Decoding: each key and value is used once, so nothing is packed.
void AttendOneQuery(const Attention& a, int64_t batch, int64_t head, int64_t query, float* scores) {
  const int64_t key_head = head / (a.heads / a.key_heads);
  const float* const mask = a.mask.data ? a.mask.At(batch, head, query) : nullptr;
  const float* const row = a.query.At(batch, head, query);
  const int64_t keys = VisibleKeys(a, mask, query);
  for (int64_t key = 0; key < keys; ++key)
    scores[key] = a.scale * Dot(row, a.key.At(batch, key_head, key), a.head_size);
  if (a.softcap > 0) CapScores(a.softcap, scores, keys);
  float largest = kLowest;
  for (int64_t key = 0; key < keys; ++key) {
    if (mask) scores[key] += mask[key];
    largest = std::max(largest, scores[key]);
  }
  std::fill(scores + keys, scores + RoundUp(keys, kLanes), -kInfinity);
  Floats sum = hn::Zero(kFloats);
  for (int64_t key = 0; key < keys; key += kLanes) {
    const Floats weight =
        ExpBounded(kFloats, hn::Sub(hn::Load(kFloats, scores + key), hn::Set(kFloats, largest)));
    sum = hn::Add(sum, weight);
    hn::Store(weight, kFloats, scores + key);
  }
  float* const out = a.out.At(batch, head, query);
  WeighValues<8>(a, scores, keys, a.value.At(batch, key_head, 0), 0, out);
  WriteOutput(a, out, hn::ReduceSum(kFloats, sum), out);
}

int64_t UnitsPerHead(const Attention& a) { return CeilDiv(a.queries, kPanelsPerUnit * kPanel); }
int64_t Units(const Attention& a) { return a.batches * a.heads * UnitsPerHead(a); }

int64_t ScratchSize(const Attention& a) {
  return a.queries <= kFewQueries ? RoundUp(a.keys, kLanes) : BlockedAttention::ScratchSize(a);
}

void Attend(const Attention& a, int64_t unit_begin, int64_t unit_end, float* scratch) {
  if (a.queries <= kFewQueries) {
    for (int64_t unit = unit_begin; unit < unit_end; ++unit) {
      for (int64_t query = 0; query < a.queries; ++query)
        AttendOneQuery(a, unit / a.heads, unit % a.heads, query, scratch);
    }
    return;
  }
  BlockedAttention blocked(a, scratch);
  const int64_t per_head = UnitsPerHead(a);
  for (int64_t unit = unit_begin; unit < unit_end; ++unit) {
    blocked.Attend(unit / per_head / a.heads, unit / per_head % a.heads,
                   unit % per_head * kPanelsPerUnit * kPanel);
  }
}

// The pairs from `pair` on, for as long as they fill a vector of `tag`. Returns the first pair that is left.
template <class Tag>
HWY_INLINE int64_t RotatePairs(Tag tag, const Rotation& rotation, int64_t pair, const float* in,
                               const float* cosines, const float* sines, float* out) {
  const int64_t pairs = rotation.pairs, lanes = hn::Lanes(tag);
  for (; pair + lanes <= pairs; pair += lanes) {
    hn::Vec<Tag> x, y;
    if (rotation.interleaved) {
      hn::LoadInterleaved2(tag, in + 2 * pair, x, y);
    } else {
      x = hn::LoadU(tag, in + pair), y = hn::LoadU(tag, in + pairs + pair);
    }
    const auto cosine = hn::LoadU(tag, cosines + pair), sine = hn::LoadU(tag, sines + pair);
    const auto real = hn::NegMulAdd(y, sine, hn::Mul(x, cosine)),
               imaginary = hn::MulAdd(x, sine, hn::Mul(y, cosine));
    if (rotation.interleaved) {
      hn::StoreInterleaved2(real, imaginary, tag, out + 2 * pair);
    } else {
      hn::StoreU(real, tag, out + pair), hn::StoreU(imaginary, tag, out + pairs + pair);
    }
  }
  return pair;
}

void Rotate(const Rotation& rotation, const float* in, const float* cosines, const float* sines, float* out) {
  const int64_t done = RotatePairs(kFloats, rotation, 0, in, cosines, sines, out);
  RotatePairs(hn::CappedTag<float, 1>(), rotation, done, in, cosines, sines, out);
  if (out != in) std::copy(in + 2 * rotation.pairs, in + rotation.head_size, out + 2 * rotation.pairs);
}

}  // namespace

constexpr AttentionKernels kAttentionKernels = {Units, ScratchSize, Attend, Rotate};

}  // namespace graphweld::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graphweld::kernels {

const AttentionKernels& AttentionKernelsFor(Target target) {
  GRAPHWELD_RETURN_TABLE(target, kAttentionKernels);
}

}  // namespace graphweld::kernels
#endif
