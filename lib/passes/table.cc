// The one table of passes. Composites are recognised before the algebra that would break them up.
#include <algorithm>
#include <vector>

#include "passes/passes.h"

namespace graphweld {

std::span<const Pass> AllPasses() {
  using enum Exactness;
  static const std::vector<Pass> passes = {
      // Clean-up.
      {"dead_code", kExact, "Removes nodes and optional outputs that nothing reads", RemoveDeadCode},
      {"inline_functions", kExact, "Replaces calls of local functions by their bodies", InlineFunctions},
      {"constant_folding", kExact, "Computes what is known, within a budget of bytes", FoldConstants},
      {"control_flow", kExact, "Inlines decided Ifs and unrolls short Loops", SimplifyControlFlow},
      {"sequences", kExact, "Replaces operators on known lists by operators on tensors", ResolveSequences},
      {"no_ops", kExact, "Removes nodes that give their input back", RemoveNoOps},
      {"shape_operands", kExact, "Makes computed Reshape, Expand, Slice and Resize operands constant",
       MakeShapeOperandsConstant},
      {"counting_gathers", kExact, "Turns a Gather whose indices count through its operand into a view",
       RemoveCountingGathers},
      {"broadcasts", kExact, "Drops an Expand or a fill where the reader broadcasts anyway",
       RemoveBroadcasts},
      {"duplicate_weights", kExact, "Merges equal constants", MergeDuplicateWeights},
      {"common_subexpressions", kExact, "Merges nodes that compute the same", MergeCommonSubexpressions},
      {"shared_shapes", kExact, "Merges shape tensors that have the same symbolic value", ShareShapeTensors},
      {"shape_tensors", kExact, "Rebuilds the remaining shape arithmetic in fewer nodes",
       RebuildShapeTensors},

      // Rules: the user's, composites, algebra, folding into weights.
      {"user_rules", kExact, "The rules given with --rules", RunUserRules},
      {"activations", kExact, "Recognises HardSigmoid, HardSwish, Swish, Mish, Gelu and others",
       RunBuiltInRules},
      {"normalizations", kRounding, "Recognises layer, RMS and group normalization", RunBuiltInRules},
      {"transformers", kExact, "Recognises Attention and RotaryEmbedding", RunBuiltInRules},
      {"algebra", kExact, "Removes neutral arithmetic and merges chains of clamps and constants",
       RunBuiltInRules},
      {"weights", kExact, "Folds scales, shifts and BatchNormalization into linear layers", RunBuiltInRules},
      {"windows", kExact, "Folds Pad into convolutions and pools, and convolves the smaller image",
       RunBuiltInRules},
      {"heads", kExact, "Shares the work on the heads of attention that stays spelt out", RunBuiltInRules},

      // Layout.
      {"zero_states", kExact, "Drops initial states of recurrent layers that are all zeros", DropZeroStates},
      {"einsum", kRounding, "Writes an Einsum as MatMul, Mul, ReduceSum or Transpose where that adds no node",
       LowerEinsum},
      {"cast_chains", kExact, "Skips a Cast that loses nothing before another", MergeCasts},
      {"sibling_slices", kExact, "Turns Slices or Gathers of one tensor into one Split", FormSplits},
      {"reshape_chains", kExact, "Merges a Reshape, Flatten, Squeeze or Unsqueeze into the node before it",
       MergeReshapes},
      {"transpose_chains", kExact, "Shortens runs of Transposes and Reshapes", MergeTransposes},
      {"slice_chains", kExact, "Merges Slices, merges Pads, and takes parts from before their Concat",
       MergeSlices},
      {"concat_chains", kExact, "Flattens nested Concats and rejoins neighbouring parts", MergeConcats},
      {"row_gathers", kExact, "Turns data movement that reorders rows into one Gather", FormGathers},
      {"push_reshapes", kExact, "Moves Reshapes through other nodes until they cancel", PushReshapes},
      {"pointwise_convs", kRounding, "Turns a MatMul and its bias on a transposed image into a 1x1 Conv",
       FormPointwiseConvs},
      {"push_transposes", kExact, "Moves Transposes through other nodes until they cancel", PushTransposes},

      // Last.
      {"sibling_matmuls", kRounding, "Merges products of one input into one product and a Split",
       MergeSiblingMatMuls, Schedule::kLate},
      {"row_gemms", kRounding,
       "Holds tokens as the rows of a matrix, so that each MatMul and its Add become a Gemm", FormGemms,
       Schedule::kLast},
      {"unused_imports", kExact, "Drops functions and opset imports that nothing uses", DropUnusedImports,
       Schedule::kLate},
  };
  return passes;
}

const Pass* FindPass(std::string_view name) {
  const auto found = std::ranges::find(AllPasses(), name, &Pass::name);
  return found == AllPasses().end() ? nullptr : &*found;
}

int64_t WeightBytes(const Model& model) {
  int64_t bytes = 0;
  for (const Value* value : model.Constants()) bytes += value->uses.empty() ? 0 : value->constant.byte_size();
  return bytes;
}

}  // namespace graphweld
