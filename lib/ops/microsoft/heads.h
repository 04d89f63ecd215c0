// The standard Attention and RotaryEmbedding, as ONNX Runtime's attention operators need them.
#pragma once

#include <array>

#include "ops/expansion/expansion.h"

namespace graphweld {

// The value of an attribute that counts heads. Throws kInput unless it is positive.
int64_t HeadCount(const Op& op, std::string_view attribute);

// [batch, length, heads * size] as [batch, heads, length, size].
Value* SplitIntoHeads(Expansion& op, Value* tokens, int64_t heads);

struct AttentionOperands {
  Value* query;           // [batch, length, heads * size]
  Value *key, *value;     // Like the query, or split into heads.
  Value* mask = nullptr;  // Added to the scores.
  Value *past_key = nullptr, *past_value = nullptr;
  bool keys_are_split = false;
  bool causal = false;
};

// Gives the output, and the keys and the values after the past ones. The node's num_heads, kv_num_heads,
// scale and softcap apply.
std::array<Value*, 3> Attend(Expansion& op, const AttentionOperands& operands);

struct RotaryOperands {
  Value *cosines, *sines;  // [position, pair]
  Value* positions;        // [batch, length]
  bool interleaved;
};

// Rotates as many elements of each head as the tables have, two for a column.
Value* Rotated(Expansion& op, Value* x, int64_t heads, const RotaryOperands& rotation);

}  // namespace graphweld
