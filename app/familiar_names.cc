#include "familiar_names.h"

#include <map>
#include <string_view>

#include "passes/pipeline/pass.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Names = std::vector<std::string>;

// onnxsim's and onnxslim's names for their optimizers. Each stands for all the passes and rules that would
// make the change that it makes there, since a user skips it to keep that change out of the model.
const std::map<std::string, Names> kEquivalents = {
    {"eliminate_common_subexpression", {"common_subexpressions", "shared_shapes"}},
    {"eliminate_consecutive_idempotent_ops", {"idempotent", "relu_clip:Relu", "reshape_chains:Reshape"}},
    {"eliminate_deadend", {"dead_code"}},
    {"eliminate_duplicate_initializer", {"duplicate_weights"}},
    {"eliminate_identity", {"no_ops:Identity"}},
    {"eliminate_if_with_const_cond", {"control_flow:If"}},
    {"eliminate_loop_with_const_trip_count", {"control_flow:Loop"}},
    {"eliminate_nop_cast", {"no_ops:Cast", "cast_chains"}},
    {"eliminate_nop_concat", {"no_ops:Concat"}},
    {"eliminate_nop_dropout", {"no_ops:Dropout"}},
    {"eliminate_nop_expand", {"no_ops:Expand", "broadcasts"}},
    {"eliminate_nop_flatten", {"no_ops:Flatten"}},
    {"eliminate_nop_monotone_argmax", {"monotone_argmax"}},
    {"eliminate_nop_pad", {"no_ops:Pad"}},
    {"eliminate_nop_reduce",
     {"no_ops:ReduceSum", "no_ops:ReduceMean", "no_ops:ReduceProd", "no_ops:ReduceMin", "no_ops:ReduceMax"}},
    {"eliminate_nop_reshape", {"no_ops:Reshape"}},
    {"eliminate_nop_split", {"no_ops:Split"}},
    {"eliminate_nop_transpose", {"no_ops:Transpose"}},
    {"eliminate_nop_with_unit", {"neutral_arithmetic", "neutral_logic"}},
    {"eliminate_reshape_around_elementwise", {"push_reshapes"}},
    {"eliminate_sequence_at_construct", {"sequences:SequenceAt"}},
    {"eliminate_sequence_length_construct", {"sequences:SequenceLength"}},
    {"eliminate_shape_gather", {"shape_tensors", "shape_operands"}},
    {"eliminate_shape_op", {"constant_folding:Shape"}},
    {"eliminate_slice_after_shape", {"shape_tensors", "shape_operands"}},
    {"fuse_add_bias_into_conv", {"shift_after_layer"}},
    {"fuse_attention", {"attention"}},
    {"fuse_bn", {"batch_norm_after_layer", "batch_norm_after_matmul", "batch_norm_before_layer"}},
    {"fuse_bn_into_conv", {"batch_norm_after_layer", "batch_norm_before_layer"}},
    {"fuse_concat_into_reshape", {"shape_operands:Reshape"}},
    {"fuse_consecutive_concats", {"concat_chains", "row_gathers:Concat"}},
    {"fuse_consecutive_log_softmax", {"log_softmax"}},
    {"fuse_consecutive_mul", {"mul_chain", "integer_mul_chain", "affine_chain"}},
    {"fuse_consecutive_reduce_unsqueeze", {"reshape_chains:Unsqueeze"}},
    {"fuse_consecutive_reshapes", {"reshape_chains:Reshape"}},
    {"fuse_consecutive_slices", {"slice_chains:Slice"}},
    {"fuse_consecutive_squeeze_unsqueeze", {"reshape_chains:Squeeze", "reshape_chains:Unsqueeze"}},
    {"fuse_consecutive_squeezes", {"reshape_chains:Squeeze"}},
    {"fuse_consecutive_transposes", {"transpose_chains", "push_transposes"}},
    {"fuse_consecutive_unsqueezes", {"reshape_chains:Unsqueeze"}},
    {"fuse_gelu", {"gelu", "gelu_tanh", "gelu_spelling", "gelu_tanh_spelling"}},
    {"fuse_gqa", {"attention"}},
    {"fuse_layer_norm", {"layer_norm", "layer_norm_with_inner_gain", "channels_first_layer_norm"}},
    {"fuse_matmul_add_bias_into_gemm",
     {"matmul_add", "row_gemms", "batch_norm_after_matmul", "transpose_into_matmul"}},
    {"fuse_matmul_add_bias_into_gemm_batched", {"row_gemms"}},
    {"fuse_matmul_into_conv", {"pointwise_convs"}},
    {"fuse_mul_into_conv", {"scale_after_layer", "distant_scale"}},
    {"fuse_pad_into_conv", {"pad_into_conv"}},
    {"fuse_pad_into_pool", {"pad_into_average_pool", "pad_into_max_pool"}},
    {"fuse_preceding_mul_into_conv", {"scale_before_layer", "scale_before_shifted_layer"}},
    {"fuse_qkv", {"sibling_matmuls"}},
    {"fuse_reshape_family", {"reshape_chains"}},
    {"fuse_rms_norm", {"rms_norm"}},
    {"fuse_rope", {"rotary_embedding"}},
    {"fuse_split_gather_concat", {"concat_chains", "row_gathers"}},
    {"fuse_transpose_into_gemm", {"transpose_into_gemm", "transpose_into_matmul"}},
    {"replace_einsum_with_matmul", {"einsum"}},
    {"rewrite_where", {"where_not"}},
    // onnxslim's stages, and the patterns of its graph_fusion.
    {"dead_node_elimination", {"dead_code", "no_ops", "neutral_arithmetic"}},
    {"graph_fusion",
     {"activations", "normalizations", "transformers", "weights", "windows", "heads", "shape_operands",
      "reshape_chains", "transpose_chains", "slice_chains", "concat_chains", "push_reshapes",
      "push_transposes", "pointwise_convs", "sibling_matmuls", "row_gemms", "dead_rows", "runtimes"}},
    {"subexpression_elimination", {"common_subexpressions", "shared_shapes"}},
    {"weight_tying", {"duplicate_weights"}},
    {"EliminationConcat", {"concat_chains", "no_ops:Concat"}},
    {"EliminationReshape", {"reshape_chains:Reshape"}},
    {"EliminationReshapeAs", {"shape_tensors", "shape_operands:Reshape"}},
    {"EliminationSlice", {"slice_chains:Slice"}},
    {"EliminationTranspose", {"transpose_chains", "push_transposes"}},
    {"EliminationTransposeAsReshape", {"transpose_chains"}},
    {"EliminationTransposeViewTranspose", {"transpose_chains"}},
    {"EliminationUnsqueeze", {"reshape_chains:Unsqueeze"}},
    {"FusionConcatReshape", {"shape_operands:Reshape"}},
    {"FusionConvAdd", {"shift_after_layer"}},
    {"FusionConvBN", {"batch_norm_after_layer", "batch_norm_before_layer"}},
    {"FusionConvMul", {"scale_after_layer", "distant_scale"}},
    {"FusionConvTransposeAdd", {"shift_after_layer"}},
    {"FusionConvTransposeBN", {"batch_norm_after_layer"}},
    {"FusionConvTransposeMul", {"scale_after_layer", "distant_scale"}},
    {"FusionGemm", {"matmul_add", "row_gemms", "batch_norm_after_matmul", "transpose_into_matmul"}},
    {"FusionGemmAdd", {"gemm_add", "shift_after_layer"}},
    {"FusionGemmMul", {"scale_after_layer", "distant_scale"}},
    {"FusionPadConv", {"pad_into_conv"}},
    {"FusionReduce", {"reshape_chains:Unsqueeze"}},
    // No pass does the work of these, or reading and writing a model does it.
    {"eliminate_nop_softmax", {}},
    {"eliminate_optional_get_element", {}},
    {"eliminate_optional_has_element", {}},
    {"eliminate_reshape_family_on_constant", {}},
    {"eliminate_unused_initializer", {}},
    {"extract_constant_to_initializer", {}},
    {"fuse_consecutive_reduce", {}},
    {"fuse_lp_normalization", {}},
    {"fuse_reduce_sum_into_conv", {}},
    {"nop", {}},
    {"set_unique_name_for_nodes", {}},
};

// The optimizers that onnxsim runs only on request. Each list is of names that end in a space.
struct Quantizers {
  std::string_view precision, names;
};
constexpr Quantizers kQuantizers[] = {
    {"float16", "quantize_fp16 "},
    {"int4",
     "weight_only_quantize_int4_conv weight_only_quantize_int4_matmul weight_only_quantize_matmul_nbits "},
    {"int8",
     "qoperator_quantize_activation qoperator_quantize_concat qoperator_quantize_conv "
     "qoperator_quantize_elementwise qoperator_quantize_gemm qoperator_quantize_matmul "
     "qoperator_quantize_pool qoperator_quantize_softmax qoperator_quantize_where static_quantize_conv "
     "static_quantize_matmul "},
    {"int8-dynamic",
     "dynamic_quantize_attention dynamic_quantize_matmul dynamic_quantize_matmul_integer_to_float "},
    {"int8-weights",
     "weight_only_quantize_conv weight_only_quantize_int8_block_conv "
     "weight_only_quantize_int8_block_matmul weight_only_quantize_matmul "},
};
constexpr std::string_view kOtherQuantizers =
    "adpq any_precision_llm aqlm attention_quantization cross_layer_equalization d2quant_dsq deepseek_fp8 "
    "double_quantization drop_by_drop dynamic_quantize_ternary_matmul fp6_llm gguf_q2_k gguf_q3_k "
    "gguf_q4_0 gguf_q4_1 gguf_q4_k gguf_q5_0 gguf_q5_1 gguf_q5_k gguf_q6_k gguf_q8_0 gguf_ternary_quant "
    "hqq ibert_gelu ibert_softmax icquant if4 intactkv iq4_nl kbvq_moe kmeans_quantization leptoquant "
    "llm_fp4 lo_bcq nf4 nvfp4_quantization olive qoq quantize_bf16 quantize_fp8 quarot quip_sharp "
    "static_quantize_int16_conv static_quantize_int16_matmul weight_only_quantize_int16_conv "
    "weight_only_quantize_int16_matmul weight_only_quantize_mxfp4_matmul zeroquant ";
constexpr std::string_view kOtherRewrites =
    "adjust_add adjust_slice_and_matmul defuse_matmul_integer_to_float dilated_conv_to_taps "
    "explicit_auto_pad explicit_conv_padding float16_to_float32 gemm_transA_to_transpose "
    "lift_lexical_references magnitude_pruning_attention magnitude_pruning_conv magnitude_pruning_global "
    "magnitude_pruning_matmul maxpool_rowmajor_when_indices_unused neg_to_mul pow2_to_mul rank0_to_rank1 "
    "rename_input_output rewrite_bev_pool_to_scatter rewrite_deform_conv_to_gather "
    "rewrite_gather_over_concat rewrite_gatherelements_to_gather rewrite_gathernd_to_gather "
    "rewrite_gridsample_to_gather rewrite_implicit_broadcast rewrite_input_dtype "
    "rewrite_msdeformattn_to_gridsample rewrite_scatterelements_to_scatternd "
    "rewrite_tensor_scatter_to_scatter_elements rewrite_trt_batched_nms rewrite_trt_batched_rotated_nms "
    "split_init split_large_gather split_predict ";

bool Lists(std::string_view names, const std::string& name) {
  return StrCat(" ", names).find(StrCat(" ", name, " ")) != std::string::npos;
}

std::string_view PrecisionFor(const std::string& name) {
  for (const Quantizers& quantizers : kQuantizers) {
    if (Lists(quantizers.names, name)) return quantizers.precision;
  }
  return "";
}

}  // namespace

std::vector<std::string> NamesToSkip(const std::string& name) {
  if (const auto known = kEquivalents.find(name); known != kEquivalents.end()) return known->second;
  if (!PrecisionFor(name).empty() || Lists(kOtherQuantizers, name) || Lists(kOtherRewrites, name)) return {};
  return {name.starts_with("eliminate_nop_") ? "no_ops" : name};
}

std::string PrecisionToEnable(const std::string& name) {
  if (const std::string_view precision = PrecisionFor(name); !precision.empty())
    return std::string(precision);
  if (Lists(kOtherQuantizers, name))
    Fail(ErrorKind::kUsage, "graphweld does not quantize by '", name,
         "'; use one of the formats of --precision");
  if (Lists(kOtherRewrites, name))
    Fail(ErrorKind::kUsage, "graphweld has no rewrite like '", name, "'; use --rules to add your own");
  if (!kEquivalents.contains(name) && !FindPass(name))
    Fail(ErrorKind::kUsage, "there is no optimizer '", name, "'\n'graphweld passes' lists ours.");
  return "";
}

}  // namespace graphweld
