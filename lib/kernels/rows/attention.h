// Scaled dot-product attention, softmax(scale * Q K^T + mask) V, without the matrix of scores in memory;
// and rotary position embedding.
#pragma once

#include <cstdint>

#include "kernels/target.h"

namespace graphweld::kernels {

// A tensor [batch][head][position][contiguous]. A stride of 0 broadcasts.
template <typename Element>
struct Heads {
  Element* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t position_stride = 0;

  Element* At(int64_t batch, int64_t head, int64_t position) const {
    return data + batch * batch_stride + head * head_stride + position * position_stride;
  }
};

// Keys that come after the last one that a block of queries can see are not read, so a NaN in them may not
// reach those queries. A key is unseen if it is past the causal limit or its mask is below kMaskedOut.
struct Attention {
  static constexpr float kMaskedOut = -1e30f;

  Heads<const float> query, key, value;
  Heads<const float> mask;  // Optional; its positions are the queries, each with one addend per key.
  Heads<float> out;
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;  // Divides `heads`; adjacent query heads share a head of keys and values.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;
  int64_t value_size = 0;
  float scale = 1;
  float softcap = 0;  // If positive, a score s becomes softcap * tanh(s / softcap) before the mask is added.
  bool causal = false;  // Query i sees the keys up to i + causal_offset.
  int64_t causal_offset = 0;
  bool zero_if_all_masked = false;  // A query whose scores are all -infinity gives zeros rather than NaN.
};

// Rotates pairs among the first 2 * pairs elements of a head, and copies the rest.
struct Rotation {
  int64_t head_size = 0;
  int64_t pairs = 0;
  bool interleaved = false;  // Pair i is (2 i, 2 i + 1) rather than (i, i + pairs).
};

struct AttentionKernels {
  // The work comes in independent units, each some queries of one head, in the order of batch, head and
  // query.
  int64_t (*units)(const Attention& attention);

  // The floats of scratch memory, aligned to 64 bytes, that one call of `attend` needs.
  int64_t (*scratch_size)(const Attention& attention);

  void (*attend)(const Attention& attention, int64_t unit_begin, int64_t unit_end, float* scratch);

  // One head at one position, with one cosine and one sine per pair. `out` may be `in`.
  void (*rotate)(const Rotation& rotation, const float* in, const float* cosines, const float* sines,
                 float* out);
};

const AttentionKernels& AttentionKernelsFor(Target target);

}  // namespace graphweld::kernels
