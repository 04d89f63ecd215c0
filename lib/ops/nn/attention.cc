// Attention and RotaryEmbedding.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "ops/nn/arithmetic.h"
#include "ops/nn/layouts.h"
#include "ops/nn/operands.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();
constexpr std::array<int64_t, 4> kSwapHeadsAndLength = {0, 2, 1, 3};

// As [batch, heads, length, size].
Shape HeadShape(const Inference& op, int index, int rank, const char* heads_attribute) {
  Shape shape = ShapeOfRank(op, index, rank);
  if (rank == 4) return shape;
  const int64_t heads = op.FindInt(heads_attribute).value_or(0);
  Require(heads > 0, "operands with 3 axes need ", heads_attribute);
  return {shape[0], heads, shape[1], FloorDiv(shape[2], heads)};
}

void InferAttention(Inference& op) {
  const int rank = std::max({op.input(0).rank(), op.input(1).rank(), op.input(2).rank()});
  const ElementType type = op.input(0).element;
  if (rank < 0) return op.Set(0, type, std::nullopt);
  Require(rank == 3 || rank == 4, "Q, K and V need 3 or 4 axes");
  const Shape q = HeadShape(op, 0, rank, "q_num_heads"), k = HeadShape(op, 1, rank, "kv_num_heads"),
              v = HeadShape(op, 2, rank, "kv_num_heads");
  Agree(q[3], k[3], "the head sizes of Q and K");
  const Expr keys = op.HasInput(4) ? ShapeOfRank(op, 4, 4)[2] + k[2] : k[2];
  op.Set(0, type, rank == 3 ? Shape{q[0], q[2], q[1] * v[3]} : Shape{q[0], q[1], q[2], v[3]});
  op.Set(1, type, Shape{k[0], k[1], keys, k[3]});
  op.Set(2, op.input(2).element, Shape{v[0], v[1], keys, v[3]});
  op.Set(3, type, Shape{q[0], q[1], q[2], keys});
}

Tensor ByHeads(const Tensor& operand, int64_t heads) {
  if (operand.rank() == 4) return operand;
  const Dims& dims = operand.dims();
  return Transposed(operand.Reshaped({dims[0], dims[1], heads, dims[2] / heads}), kSwapHeadsAndLength);
}

// Turns the products of queries and keys into weights, and keeps the stage that output 3 asks for.
class Weighting {
 public:
  Weighting(const Evaluation& op, const AttentionLayout& layout)
      : layout_(layout),
        stage_(op.HasOutput(3) ? op.Int("qk_matmul_output_mode") : -1),
        nonpad_(op.HasInput(6) ? op.input(6).ToInts() : Dims(layout.batch, layout.keys)) {
    if (!op.HasInput(3)) return;
    mask_ = op.input(3).ToDoubles();
    if (op.input(3).type() != ElementType::kBool) return;
    for (double& entry : mask_) entry = entry != 0 ? 0 : kHidden;
  }

  void Apply(int64_t batch, int64_t head, int64_t query, std::span<double> row) {
    for (double& score : row) score *= layout_.scale;
    if (layout_.softcap > 0) {
      for (double& score : row) score = layout_.softcap * std::tanh(score / layout_.softcap);
    }
    // ONNX's conformance data has the capped scores for both of the first two stages.
    if (stage_ == 0 || stage_ == 1) Keep(row);
    int64_t visible = std::clamp<int64_t>(nonpad_[batch], 0, layout_.mask_length);
    if (layout_.causal) visible = std::min(visible, layout_.past + query + 1);
    if (!mask_.empty()) {
      const Dims& strides = layout_.mask_strides;
      const double* mask = &mask_[batch * strides[0] + head * strides[1] + query * strides[2]];
      for (int64_t j = 0; j < visible; ++j) row[j] += mask[j * strides[3]];
    }
    for (double& score : row.subspan(visible)) score += kHidden;
    if (stage_ == 2) Keep(row);
    Softmax(row);
    if (stage_ == 3) Keep(row);
  }

  const std::vector<double>& kept() const { return kept_; }

 private:
  void Keep(std::span<const double> row) { kept_.insert(kept_.end(), row.begin(), row.end()); }

  const AttentionLayout& layout_;
  int64_t stage_;
  Dims nonpad_;
  std::vector<double> mask_, kept_;
};

void EvaluateAttention(Evaluation& op) {
  const AttentionLayout layout = AttentionLayoutOf(op, OperandDims(op));
  Require(op.Int("qk_matmul_output_mode") >= 0 && op.Int("qk_matmul_output_mode") <= 3,
          "unknown qk_matmul_output_mode");
  const auto present = [&](int index) {
    Tensor incoming = ByHeads(op.input(index), layout.key_heads);
    if (op.HasInput(index + 3)) incoming = Concatenated(std::array{op.input(index + 3), incoming}, 2);
    op.Set(index, incoming);
    return incoming.ToDoubles();
  };
  const std::vector<double> q = ByHeads(op.input(0), layout.query_heads).ToDoubles(), k = present(1),
                            v = present(2);
  const int64_t queries = layout.queries, keys = layout.keys, size = layout.head_size,
                width = layout.value_size;
  const Dims dims = {layout.batch, layout.query_heads, queries, width};
  const Dims score_dims = {layout.batch, layout.query_heads, queries, keys};
  if (op.HasOutput(3)) ZeroDoubles(score_dims);  // Refuses what is too large before it has grown.
  std::vector<double> y = ZeroDoubles(dims);
  Weighting weighting(op, layout);
  for (int64_t head = 0; head < layout.batch * layout.query_heads; ++head) {
    const int64_t shared = head / (layout.query_heads / layout.key_heads);
    std::vector<double> scores = ZeroDoubles({queries, keys});
    MultiplyAdd(queries, keys, size, {q.data() + head * queries * size, size},
                {k.data() + shared * keys * size, 1, size}, scores.data(), keys);
    for (int64_t i = 0; i < queries; ++i) {
      weighting.Apply(head / layout.query_heads, head % layout.query_heads, i,
                      std::span(scores).subspan(i * keys, keys));
    }
    MultiplyAdd(queries, width, keys, {scores.data(), keys}, {v.data() + shared * keys * width, width},
                y.data() + head * queries * width, width);
  }
  const Tensor result = Tensor::FromDoubles(op.input(0).type(), dims, y);
  op.Set(0, layout.packed ? Transposed(result, kSwapHeadsAndLength).Reshaped(op.InferredDims()) : result);
  if (op.HasOutput(3)) op.Set(3, Tensor::FromDoubles(result.type(), score_dims, weighting.kept()));
}

// Two products, and for each score its scale, its mask and the softmax.
std::optional<double> AttentionFlops(const Op& op) {
  const std::optional<std::vector<Dims>> operands = StaticOperandDims(op);
  if (!operands) return std::nullopt;
  const AttentionLayout layout = AttentionLayoutOf(op, *operands);
  const int64_t per_score = 2 * (layout.head_size + layout.value_size) + 6 + op.HasInput(3);
  return static_cast<double>(layout.batch * layout.query_heads * layout.queries) *
         static_cast<double>(layout.keys * per_score);
}

void EvaluateRotaryEmbedding(Evaluation& op) {
  const RotaryLayout layout = RotaryLayoutOf(op, OperandDims(op));
  const Tensor &cosines = op.input(1), &sines = op.input(2);
  std::vector<double> x = op.input(0).ToDoubles();
  const int64_t step = layout.interleaved ? 2 : 1, partner = layout.interleaved ? 1 : layout.pairs;
  for (int64_t row = 0; row * layout.head_size < std::ssize(x); ++row) {
    const int64_t batch = row / (layout.heads * layout.length);
    const int64_t token = (layout.packed ? row / layout.heads : row) % layout.length;
    int64_t position = batch * layout.position_strides[0] + token * layout.position_strides[1];
    if (op.HasInput(3)) position = op.input(3).IntAt(position);
    Require(position >= 0 && position < layout.table_rows, "the position ", position,
            " is outside the tables");
    for (int64_t i = 0; i < layout.pairs; ++i) {
      double* first = &x[row * layout.head_size + i * step];
      const double c = cosines.DoubleAt(position * layout.pairs + i),
                   s = sines.DoubleAt(position * layout.pairs + i);
      const double real = first[0], imaginary = first[partner];
      first[0] = c * real - s * imaginary;
      first[partner] = s * real + c * imaginary;
    }
  }
  op.Set(0, Tensor::FromDoubles(op.input(0).type(), op.input(0).dims(), x));
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", 0, InferAttention, EvaluateAttention, AttentionFlops},
    {"LinearAttention"},
    {"RotaryEmbedding", 0, InferLikeInput, EvaluateRotaryEmbedding, FlopsPerElement<3>},
};

}  // namespace

OperatorFamily AttentionOperators() { return kAttentionOperators; }

}  // namespace graphweld
