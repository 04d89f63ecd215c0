// The one table of passes. Composites are recognised before the algebra that would break them up.
#include <algorithm>
#include <vector>

#include "passes/pipeline/entry_points.h"

namespace graphweld {

std::span<const Pass> AllPasses() {
  using enum Exactness;
  static const std::vector<Pass> passes = {
      // Clean-up.
      {"dead_code", kExact, "Removes nodes and optional outputs that nothing reads", DeadCodePass},
      {"inline_functions", kExact, "Replaces calls of local functions by their bodies", InlineFunctionsPass},
      {"constant_folding", kExact, "Computes what is known, within a budget of bytes", ConstantFoldingPass},
      {"control_flow", kExact, "Inlines decided Ifs and unrolls short Loops", ControlFlowPass},
      {"sequences", kExact, "Replaces operators on known lists by operators on tensors", SequencesPass},
      {"no_ops", kExact, "Removes nodes that give their input back", NoOpsPass},
      {"shape_operands", kExact, "Makes computed Reshape, Expand, Slice and Resize operands constant",
       ShapeOperandsPass},
      {"counting_gathers", kExact, "Turns a Gather whose indices count through its operand into a view",
       CountingGathersPass},
      {"broadcasts", kExact, "Drops an Expand or a fill where the reader broadcasts anyway", BroadcastsPass},
      {"duplicate_weights", kExact, "Merges equal constants", DuplicateWeightsPass},
      {"common_subexpressions", kExact, "Merges nodes that compute the same", CommonSubexpressionsPass},
      {"shared_shapes", kExact, "Merges shape tensors that have the same symbolic value", SharedShapesPass},
      {"shape_tensors", kExact, "Rebuilds the remaining shape arithmetic in fewer nodes", ShapeTensorsPass},

      // Rules: the user's, composites, algebra, folding into weights.
      {"user_rules", kExact, "The rules given with --rules", UserRulesPass},
      {"activations", kExact, "Recognises HardSigmoid, HardSwish, Swish, Mish, Gelu and others",
       BuiltInRulesPass},
      {"normalizations", kRounding, "Recognises layer, RMS and group normalization", BuiltInRulesPass},
      {"transformers", kExact, "Recognises Attention and RotaryEmbedding", BuiltInRulesPass},
      {"algebra", kExact, "Removes neutral arithmetic and merges chains of clamps and constants",
       BuiltInRulesPass},
      {"weights", kExact, "Folds scales, shifts and BatchNormalization into linear layers", BuiltInRulesPass},
      {"windows", kExact, "Folds Pad into convolutions and pools, and convolves the smaller image",
       BuiltInRulesPass},
      {"heads", kExact, "Shares the work on the heads of attention that stays spelt out", BuiltInRulesPass},

      // Layout.
      {"zero_states", kExact, "Drops initial states of recurrent layers that are all zeros", ZeroStatesPass},
      {"einsum", kRounding, "Writes an Einsum as MatMul, Mul, ReduceSum or Transpose where that adds no node",
       EinsumPass},
      {"cast_chains", kExact, "Skips a Cast that loses nothing before another", CastChainsPass},
      {"sibling_slices", kExact, "Turns Slices or Gathers of one tensor into one Split", SiblingSlicesPass},
      {"reshape_chains", kExact, "Merges a Reshape, Flatten, Squeeze or Unsqueeze into the node before it",
       ReshapeChainsPass},
      {"transpose_chains", kExact, "Shortens runs of Transposes and Reshapes", TransposeChainsPass},
      {"slice_chains", kExact, "Merges Slices, merges Pads, and takes parts from before their Concat",
       SliceChainsPass},
      {"concat_chains", kExact, "Flattens nested Concats and rejoins neighbouring parts", ConcatChainsPass},
      {"row_gathers", kExact, "Turns data movement that reorders rows into one Gather", RowGathersPass},
      {"push_reshapes", kExact, "Moves Reshapes through other nodes until they cancel", PushReshapesPass},
      {"pointwise_convs", kRounding, "Turns a MatMul and its bias on a transposed image into a 1x1 Conv",
       PointwiseConvsPass},
      {"push_transposes", kExact, "Moves Transposes through other nodes until they cancel",
       PushTransposesPass},

      // Last.
      {"dead_rows", kExact, "Computes only the rows that a later Slice or Gather selects", DeadRowsPass,
       Schedule::kLate},
      {"sibling_matmuls", kRounding, "Merges products of one input into one product and a Split",
       SiblingMatMulsPass, Schedule::kLate},
      {"row_gemms", kRounding,
       "Holds tokens as the rows of a matrix, so that each MatMul and its Add become a Gemm", RowGemmsPass,
       Schedule::kLast},
      {"runtimes", kExact, "Writes the forms that other runtimes run fastest", BuiltInRulesPass,
       Schedule::kLast},
      {"openvino", kExact, "Spells out what OpenVINO has no fast kernel for", BuiltInRulesPass,
       Schedule::kOnRequest},
      {"unused_imports", kExact, "Drops functions and opset imports that nothing uses", UnusedImportsPass,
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
