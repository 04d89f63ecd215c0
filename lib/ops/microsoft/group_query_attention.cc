// ONNX Runtime's GroupQueryAttention: causal attention on a cache in which each sequence has its own length.
// The cache may grow by the new tokens, or be a longer buffer that they are written into.
#include <limits>

#include "ops/microsoft/family.h"
#include "ops/microsoft/heads.h"
#include "ops/nn/operands.h"

namespace graphweld {
namespace {

class GroupQueryExpansion {
 public:
  explicit GroupQueryExpansion(Expansion& op)
      : op_(op), heads_(HeadCount(op, "num_heads")), key_heads_(HeadCount(op, "kv_num_heads")) {}

  void Build() {
    op_.Exclude({"k_scale", "v_scale", "query_seqlens", "sliding_window_cache"});
    Require(op_.HasInput(kKey) == op_.HasInput(kValue), "key and value go together");
    Require(op_.HasInput(kPastKey) == op_.HasInput(kPastValue), "past_key and past_value go together");
    Unpack();
    LocateNewTokens();
    query_ = Encoded(query_, heads_, kQueryNorm, "q_norm_epsilon");
    key_ = Encoded(key_, key_heads_, kKeyNorm, "k_norm_epsilon");

    Value *keys = SplitIntoHeads(op_, key_, key_heads_), *values = SplitIntoHeads(op_, value_, key_heads_);
    if (op_.HasInput(kPastKey)) {
      Value* sources = SourceRows();
      keys = Present(op_.input(kPastKey), keys, sources);
      values = Present(op_.input(kPastValue), values, sources);
    }
    op_.Set(1, keys);
    op_.Set(2, values);
    AttentionOperands operands = {.query = query_,
                                  .key = UpToTotal(keys, 2),
                                  .value = UpToTotal(values, 2),
                                  .mask = Mask(),
                                  .keys_are_split = true};
    if (op_.HasInput(kSink) || op_.Int("smooth_softmax") == 1) AddSink(operands);
    op_.Set(0, Attend(op_, operands)[0]);
  }

 private:
  enum Operand {
    kQuery,
    kKey,
    kValue,
    kPastKey,
    kPastValue,
    kLastPositions,
    kTotal,
    kCosines,
    kSines,
    kPositionIds,
    kBias,
    kSink,
    kKeyScale,
    kValueScale,
    kQueryNorm,
    kKeyNorm
  };

  Value* Apply(const char* op, Value* a, Value* b) { return op_.Make(op, {a, b}); }

  // Without a key, the query holds the heads of all three.
  void Unpack() {
    query_ = op_.input(kQuery);
    key_ = op_.input(kKey);
    value_ = op_.input(kValue);
    head_size_ = KnownSize(query_, 2) / (key_ ? heads_ : heads_ + 2 * key_heads_);
    Require(KnownRank(query_) == 3 && head_size_ > 0, "a query of shape ", ShapeText(*query_->type.shape),
            " does not hold the heads");
    if (key_) return;
    Value* sizes = op_.List({heads_ * head_size_, key_heads_ * head_size_, key_heads_ * head_size_});
    const Node* parts = op_.MakeNode("Split", {query_, sizes}, {{"axis", int64_t{2}}}, 3);
    query_ = parts->output(0);
    key_ = parts->output(1);
    value_ = parts->output(2);
  }

  // seqlens_k gives the position of each sequence's last token. A prompt starts at 0, however it is padded.
  void LocateNewTokens() {
    Value* past = op_.input(kPastKey);
    length_ = op_.SizeAlong(query_, 1);
    past_length_ = past ? op_.SizeAlong(past, 2) : op_.Index(0);
    total_ = length_;
    if (past) {
      Value* stated = op_.Cast(op_.Reshape(op_.input(kTotal), {}), ElementType::kInt64);
      total_ = Apply("Max", stated, length_);
      if (stated->type.elements && past->type.shape && !past->type.dim(2).is_constant())
        op_.Equate(stated->type.elements->front(), past->type.dim(2) + query_->type.dim(1));
    }
    Value* last = op_.Cast(op_.Reshape(op_.input(kLastPositions), {-1, 1}), ElementType::kInt64);
    if (last->type.shape) op_.Equate(last->type.dim(0), query_->type.dim(0));
    Value* first = op_.Plus(last, Apply("Sub", op_.Index(1), length_));
    Value* latest = Apply("Min", past_length_, Apply("Sub", total_, length_));
    starts_ = Apply("Max", Apply("Min", first, latest), op_.Index(0));
    positions_ = op_.Plus(starts_, op_.CountTo(length_));
  }

  // Normalizes each head, and then rotates it, where the node asks for that.
  Value* Encoded(Value* x, int64_t heads, Operand norm, std::string_view epsilon_name) {
    if (Value* scale = op_.input(norm)) {
      const auto epsilon =
          static_cast<float>(op_.FindFloat(epsilon_name).value_or(op_.Float("qk_norm_epsilon")));
      x = op_.Make("RMSNormalization", {op_.Reshape(x, {0, 0, heads, -1}), scale}, {{"epsilon", epsilon}});
      x = op_.Reshape(x, {0, 0, -1});
    }
    if (op_.Int("do_rotary") == 0) return x;
    Value* positions = op_.HasInput(kPositionIds) ? op_.input(kPositionIds) : positions_;
    return Rotated(op_, x, heads,
                   {op_.input(kCosines), op_.input(kSines), positions, op_.Int("rotary_interleaved") != 0});
  }

  // For each [batch, head, position] of the present, its row among the past rows, the new ones and one of
  // zeros.
  Value* SourceRows() {
    Value* slots = op_.CountTo(Apply("Max", total_, past_length_));
    Value* lane_count = Apply("Mul", op_.SizeAlong(query_, 0), op_.Index(key_heads_));
    Value* lanes = op_.Reshape(op_.CountTo(lane_count), {-1, key_heads_, 1});
    Value* since_start = Apply("Sub", slots, op_.Unsqueeze(starts_, {2}));
    Value* in_past = op_.Plus(Apply("Mul", lanes, past_length_), slots);
    Value* first_new = op_.Plus(Apply("Mul", lanes, length_), Apply("Mul", lane_count, past_length_));
    Value* in_new = op_.Plus(first_new, since_start);
    Value* zeros = Apply("Mul", lane_count, op_.Plus(past_length_, length_));
    Value* later = op_.Make("Where", {Apply("Less", since_start, length_), in_new, zeros});
    return op_.Make("Where", {Apply("Less", since_start, op_.Index(0)), in_past, later});
  }

  Value* Present(Value* past, Value* recent, Value* sources) {
    if (past->type.shape) {
      Require(past->type.rank() == 4, "the cache needs 4 axes");
      Agree(past->type.dim(0), query_->type.dim(0), "the batches of the cache and the query");
      Agree(past->type.dim(1), key_heads_, "the heads of the cache and kv_num_heads");
      Agree(past->type.dim(3), head_size_, "the head sizes of the cache and the query");
      op_.Equate(past->type.dim(0), query_->type.dim(0));
      if (const Type& keys = op_.input(kPastKey)->type; keys.shape) {
        Agree(past->type.dim(2), keys.dim(2), "the lengths of the caches");
        op_.Equate(past->type.dim(2), keys.dim(2));
      }
    }
    const Dims rows = {-1, head_size_};
    Value* zeros = op_.Constant(Tensor(KnownElement(recent), {1, head_size_}));
    Value* all = op_.Make("Concat", {op_.Reshape(past, rows), op_.Reshape(recent, rows), zeros},
                          {{"axis", int64_t{0}}});
    return op_.Make("Gather", {all, sources});
  }

  Value* UpToTotal(Value* value, int axis) {
    return op_.Make("Slice", {value, op_.List({0}), op_.Unsqueeze(total_, {0}), op_.List({axis})});
  }

  Value* Mask() {
    Value *keys = op_.CountTo(total_), *queries = op_.Unsqueeze(positions_, {1, 3});
    Value* ends = op_.Int("causal") != 0 ? op_.Plus(queries, op_.Index(1))
                                         : op_.Plus(op_.Unsqueeze(starts_, {1, 3}), length_);
    Value* visible = Apply("Less", keys, ends);
    if (const int64_t window = op_.Int("local_window_size"); window > 0)
      visible = Apply("And", visible, Apply("Less", Apply("Sub", queries, op_.Index(window)), keys));
    Value* hidden = op_.Number(-std::numeric_limits<double>::infinity(), query_);
    Value* mask = op_.Make("Where", {visible, op_.Number(0, query_), hidden});
    return op_.Plus(mask, op_.HasInput(kBias) ? UpToTotal(op_.input(kBias), 3) : nullptr);
  }

  // A sink takes a share of the softmax and gives nothing, as does a key of zeros with a value of zeros.
  void AddSink(AttentionOperands& operands) {
    for (Value** rows : {&operands.key, &operands.value})
      *rows = Apply("Pad", *rows, op_.List({0, 0, 0, 0, 0, 0, 1, 0}));
    operands.mask = Apply("Pad", operands.mask, op_.List({0, 0, 0, 0, 0, 0, 0, 1}));
    if (!op_.HasInput(kSink)) return;
    Value* is_key = Apply("Less", op_.CountTo(op_.Plus(total_, op_.Index(1))), total_);
    operands.mask = op_.Make("Where", {is_key, operands.mask, op_.Reshape(op_.input(kSink), {heads_, 1, 1})});
  }

  Expansion& op_;
  const int64_t heads_, key_heads_;
  int64_t head_size_ = 0;
  Value *query_ = nullptr, *key_ = nullptr, *value_ = nullptr;           // [batch, length, heads * size]
  Value *length_ = nullptr, *past_length_ = nullptr, *total_ = nullptr;  // Scalars. The total is the longest.
  Value* starts_ = nullptr;     // [batch, 1]: where the new tokens of each sequence go.
  Value* positions_ = nullptr;  // [batch, length]
};

constexpr Operator kGroupQueryOperators[] = {
    MicrosoftOperator(
        "GroupQueryAttention", [](Expansion& op) { GroupQueryExpansion(op).Build(); },
        {"query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? "
         "sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
         "k_norm_weight? query_seqlens?",
         "output present_key? present_value? output_qk?",
         "num_heads:int kv_num_heads:int causal=1 do_rotary=0 k_norm_epsilon:float? "
         "k_quant_type:string? kv_cache_bit_width:int? local_window_size=-1 q_norm_epsilon:float? "
         "qk_norm_epsilon=1.0e-6 qk_output=0 rotary_interleaved=0 scale:float? "
         "sliding_window_cache=0 smooth_softmax=-1 softcap:float? v_quant_type:string?"}),
};

}  // namespace

OperatorFamily GroupQueryOperators() { return kGroupQueryOperators; }

}  // namespace graphweld
