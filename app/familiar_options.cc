#include "familiar_options.h"

#include <string>

#include <map>

namespace graphweld {
namespace {

using Arity = Flag::Arity;

constexpr const char* kFolding = "constant_folding";

using Names = std::vector<std::string>;

// onnxsim's names for its optimizers. Each stands for all the passes and rules that would make the change
// that it makes there, since a user skips it to keep that change out of the model.
const std::map<std::string, Names> kOnnxsimNames = {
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
    {"fuse_gelu", {"gelu", "gelu_tanh"}},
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
};

void SkipOptimization(const std::string& name, PipelineSettings& settings) {
  if (name.empty()) {
    settings.passes = {kFolding};
  } else if (const auto known = kOnnxsimNames.find(name); known != kOnnxsimNames.end()) {
    settings.skip.insert(settings.skip.end(), known->second.begin(), known->second.end());
  } else {
    settings.skip.push_back(name.starts_with("eliminate_nop_") ? "no_ops" : name);
  }
}

}  // namespace

void AddFamiliarPipelineFlags(Flags& flags, PipelineSettings& settings) {
  flags.Group("As in onnxsim");
  flags.Custom("--skip-optimization", "NAME", Arity::kAny, "Leave these out; alone, only fold constants",
               [&settings](const std::string& name) { SkipOptimization(name, settings); });
  flags.Custom("--skip-constant-folding", "", Arity::kNone, "Do not fold constants",
               [&settings](const std::string&) { settings.skip.emplace_back(kFolding); });
  flags.Custom("--skip-fuse-bn", "", Arity::kNone, "Keep BatchNormalization nodes",
               [&settings](const std::string&) { SkipOptimization("fuse_bn", settings); });
  flags.Custom("--no-large-tensor", "SIZE", Arity::kOptional, "As --fold-limit",
               [&settings](const std::string& size) {
                 settings.fold_limit_bytes = ParseByteSize(size.empty() ? "1KB" : size);
               });
}

}  // namespace graphweld
