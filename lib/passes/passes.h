// The passes written in C++. Each is defined in the file of its name, and listed in passes/table.cc.
#pragma once

#include "passes/pass.h"

namespace graphweld {

// Clean-up.
void InlineFunctions(const PassContext& context);    // functions.cc
void DropUnusedImports(const PassContext& context);  // functions.cc
void RemoveDeadCode(const PassContext& context);
void RemoveNoOps(const PassContext& context);
void FoldConstants(const PassContext& context);
void SimplifyControlFlow(const PassContext& context);
void ResolveSequences(const PassContext& context);
void MakeShapeOperandsConstant(const PassContext& context);  // shape_operands.cc
void RemoveBroadcasts(const PassContext& context);
void MergeDuplicateWeights(const PassContext& context);      // duplicates.cc
void MergeCommonSubexpressions(const PassContext& context);  // duplicates.cc
void ShareShapeTensors(const PassContext& context);          // duplicates.cc
void RebuildShapeTensors(const PassContext& context);        // shape_tensors.cc
void MergeSiblingMatMuls(const PassContext& context);

// Not a pass, as no part of it can be left out. Throws kUsage or kUnsupported.
void RaiseOpset(Model& model, int opset);
// Turns Upsample and Scatter into their successors where the model's opset no longer has them. In opset.cc.
void ReplaceRemovedOperators(Model& model);
// Warnings about operators that ONNX Runtime had at the `old` opset, and lacks at the model's. In opset.cc.
std::vector<std::string> LostKernels(const Model& model, int old);

// Rules, in rule_passes.cc.
void RunBuiltInRules(const PassContext& context);  // Those of the pass that the context names.
void RunUserRules(const PassContext& context);

// Layout, in layout/.
void DropZeroStates(const PassContext& context);
void LowerEinsum(const PassContext& context);
void MergeCasts(const PassContext& context);
void MergeReshapes(const PassContext& context);
void MergeTransposes(const PassContext& context);
void MergeSlices(const PassContext& context);
void MergeConcats(const PassContext& context);
void RemoveCountingGathers(const PassContext& context);  // counting_gathers.cc
void FormGathers(const PassContext& context);
void FormSplits(const PassContext& context);
void PushReshapes(const PassContext& context);
void FormGemms(const PassContext& context);           // push_reshapes.cc
void FormPointwiseConvs(const PassContext& context);  // push_transposes.cc
void PushTransposes(const PassContext& context);

}  // namespace graphweld
