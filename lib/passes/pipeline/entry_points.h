// The function of each pass. The pass dead_code is DeadCodePass in dead_code.cc, and so on for all of them.
// passes/pipeline/table.cc gives their order.
#pragma once

#include "passes/pipeline/pass.h"

namespace graphweld {

// passes/cleanup
void CommonSubexpressionsPass(const PassContext& context);
void ConstantFoldingPass(const PassContext& context);
void ControlFlowPass(const PassContext& context);
void DeadCodePass(const PassContext& context);
void DuplicateWeightsPass(const PassContext& context);
void InlineFunctionsPass(const PassContext& context);
void NoOpsPass(const PassContext& context);
void SequencesPass(const PassContext& context);
void UnusedImportsPass(const PassContext& context);

// passes/shapes
void BroadcastsPass(const PassContext& context);
void CountingGathersPass(const PassContext& context);
void ShapeOperandsPass(const PassContext& context);
void ShapeTensorsPass(const PassContext& context);
void SharedShapesPass(const PassContext& context);

// passes/layout
void CastChainsPass(const PassContext& context);
void ConcatChainsPass(const PassContext& context);
void EinsumPass(const PassContext& context);
void PointwiseConvsPass(const PassContext& context);
void PushReshapesPass(const PassContext& context);
void PushTransposesPass(const PassContext& context);
void ReshapeChainsPass(const PassContext& context);
void RowGathersPass(const PassContext& context);
void RowGemmsPass(const PassContext& context);
void SiblingMatMulsPass(const PassContext& context);
void SiblingSlicesPass(const PassContext& context);
void SliceChainsPass(const PassContext& context);
void TransposeChainsPass(const PassContext& context);
void ZeroStatesPass(const PassContext& context);

// passes/runtimes
void DeadRowsPass(const PassContext& context);

// passes/rules/rule_passes.cc. The built-in rules of a pass are in the .rules file of its name.
void BuiltInRulesPass(const PassContext& context);
void UserRulesPass(const PassContext& context);

}  // namespace graphweld
