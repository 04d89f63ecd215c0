// The sizes and modes of the attention, rotary and recurrent operators. `operands` has the dimensions of each
// of the node's inputs, and anything for an omitted one. Each function checks every operand's shape, so a
// kernel may trust them, and throws kInput otherwise.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ops/schema/op.h"

namespace graphweld {

// Query i sees key j unless the mask hides it, or j >= mask_length, or j >= nonpad_kv_seqlen[batch], or the
// node is causal and j > past + i. Query head h uses key and value head h / (query_heads / key_heads).
struct AttentionLayout {
  bool packed = false;  // Q, K, V and Y are [batch, length, heads * size], not [batch, heads, length, size].
  int64_t batch = 0, query_heads = 0, key_heads = 0;
  int64_t queries = 0, keys = 0, past = 0;  // `keys` counts the past ones too.
  int64_t head_size = 0, value_size = 0;
  double scale = 1, softcap = 0;
  bool causal = false;
  int64_t mask_length = 0;  // `keys` unless the mask is shorter. A last dimension of 1 is broadcast.
  Dims mask_strides;        // Over [batch, query_heads, queries, mask_length]; empty without a mask.
};
AttentionLayout AttentionLayoutOf(const Op& op, std::span<const Dims> operands);

struct RotaryLayout {
  bool packed = false;  // X is [batch, length, heads * size], not [batch, heads, length, size].
  int64_t batch = 0, heads = 0, length = 0, head_size = 0;
  int64_t pairs = 0;         // Rotated in each head, and the length of a row of the tables.
  bool interleaved = false;  // Pair i is (2i, 2i + 1), not (i, pairs + i).
  // Over [batch, length]: into position_ids, or without those the tables' row. Either may be broadcast.
  Dims position_strides;
  int64_t table_rows = 0;
};
RotaryLayout RotaryLayoutOf(const Op& op, std::span<const Dims> operands);

struct GateActivation {
  std::string name;  // In lower case: "sigmoid", "tanh", "hardsigmoid".
  double alpha = 0, beta = 0;
  double operator()(double x) const;
};

struct RecurrentLayout {
  int64_t gates = 1;  // RNN 1; GRU 3, as z r h; LSTM 4, as i o f c.
  int64_t steps = 0, batch = 0, input_size = 0, hidden = 0, directions = 1;
  bool batch_first = false;  // layout = 1
  bool reverse = false;      // The only direction runs backwards. The second of two always does.
  double clip = 0;           // Infinity when there is none.
  bool linear_before_reset = false, input_forget = false;
  std::vector<GateActivation> activations;  // f, g, h as far as the operator has them, for each direction.
  bool default_activations = true;
};
RecurrentLayout RecurrentLayoutOf(const Op& op, std::span<const Dims> operands);

}  // namespace graphweld
