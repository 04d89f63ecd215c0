#include "passes/rules/recognizers.h"

namespace graphweld {

std::vector<RecognizerRule> RecognizerRules() {
  using enum Exactness;
  // The pass; the rule's name, class and summary; the operators that it starts from, and those that it needs.
  // clang-format off
  return {
      {"transformers", {"rotary_embedding", kRounding, "Pairs rotated by tables of cosines and sines become RotaryEmbedding.",
                        {"Add", "Concat", "Reshape"}, {"RotaryEmbedding"}, RecognizeRotary}},
      {"transformers", {"attention", kRounding, "softmax(scale Q K^T + mask) V becomes Attention.",
                        {"MatMul"}, {"Attention"}, RecognizeAttention}},
      {"transformers", {"attention_operands", kRounding, "Attention scales its operands and repeats their heads itself.",
                        {"Attention"}, {"Attention"}, RecognizeAttentionOperands}},
      {"transformers", {"attention_heads", kExact, "Attention cuts its operands into heads itself.",
                        {"Transpose", "Reshape"}, {"Attention"}, RecognizeAttentionHeads}},
      {"transformers", {"attention_cache", kExact, "Attention appends to the cache of keys and values itself.",
                        {"Attention"}, {"Attention"}, RecognizeAttentionCache}},
      {"heads", {"repeated_heads", kExact, "Heads of keys and values are repeated by one Gather.",
                 {"Reshape"}, {}, RecognizeRepeatedHeads}},
      {"heads", {"split_heads", kExact, "Queries, keys and values are cut into heads before they are split.",
                 {"Split"}, {}, RecognizeSplitHeads}},
      {"heads", {"sibling_rotations", kExact, "Queries and keys are rotated before they are split.",
                 {"Split"}, {}, RecognizeSiblingRotations}},
      {"weights", {"distant_scale", kRounding, "A factor goes into weights further up, through views, Splits and products.",
                   {"Mul", "Div"}, {}, RecognizeDistantScale}},
      {"runtimes", {"residual_bias", kRounding, "A Gemm's bias goes into the normalization that it is added to, which becomes its addend.",
                    {"Add"}, {}, RecognizeResidualBias}},
      {"runtimes", {"grouped_queries", kRounding, "Query heads that share keys and values become rows of one head, so nothing is repeated.",
                    {"MatMul"}, {}, RecognizeGroupedQueries}},
      {"runtimes", {"aligned_channels", kRounding, "The channels around a depthwise convolution are padded to whole vector blocks.",
                    {"Conv"}, {}, RecognizeUnalignedChannels}},
  };
  // clang-format on
}

}  // namespace graphweld
