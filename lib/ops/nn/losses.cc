// The losses, which are evaluated through ONNX's function bodies.
#include "ops/schema/families.h"

namespace graphweld {
namespace {

void InferLoss(Inference& op) {
  op.Set(0, op.input(0).element, op.String("reduction") == "none" ? op.input(1).shape : Shape{});
  op.Set(1, op.input(0).element, op.input(0).shape);
}

constexpr Operator kLossOperators[] = {
    {"NegativeLogLikelihoodLoss", 0, InferLoss},
    {"SoftmaxCrossEntropyLoss", 0, InferLoss},
};

}  // namespace

OperatorFamily LossOperators() { return kLossOperators; }

}  // namespace graphweld
