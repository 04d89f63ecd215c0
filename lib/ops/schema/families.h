// The families of operators. Each is defined in the file of its name, and listed in ops/schema/table.cc.
#pragma once

#include <span>

#include "ops/schema/definition.h"

namespace graphweld {

using OperatorFamily = std::span<const Operator>;

// Operators on tensors of any meaning.
OperatorFamily UnaryOperators();
OperatorFamily BinaryOperators();
OperatorFamily LogicOperators();
OperatorFamily CastOperators();
OperatorFamily ShapeOperators();
OperatorFamily MovementOperators();
OperatorFamily PaddingOperators();
OperatorFamily IndexingOperators();
OperatorFamily SelectionOperators();
OperatorFamily ReductionOperators();
OperatorFamily GeneratorOperators();
OperatorFamily RandomOperators();

// Operators of neural networks, control flow and the rest.
OperatorFamily MatrixOperators();
OperatorFamily EinsumOperators();
OperatorFamily ConvolutionOperators();
OperatorFamily PoolingOperators();
OperatorFamily ResizeOperators();
OperatorFamily NormalizationOperators();
OperatorFamily AttentionOperators();
OperatorFamily RecurrentOperators();
OperatorFamily ControlFlowOperators();
OperatorFamily SequenceOperators();
OperatorFamily QuantizationOperators();
OperatorFamily SignalOperators();
OperatorFamily SamplingOperators();
OperatorFamily DetectionOperators();
OperatorFamily LossOperators();
OperatorFamily TextOperators();

// Operators that the standard has left behind.
OperatorFamily EarlyOpsetOperators();
OperatorFamily ExperimentalOperators();

// Operators of ONNX Runtime.
OperatorFamily FusedLayerOperators();
OperatorFamily FusedNormalizationOperators();
OperatorFamily FusedAttentionOperators();
OperatorFamily GroupQueryOperators();
OperatorFamily QuantizedProductOperators();
OperatorFamily QLinearOperators();

// Operators of ai.onnx.ml.
OperatorFamily TreeOperators();
OperatorFamily LinearModelOperators();
OperatorFamily FeatureOperators();
OperatorFamily EncoderOperators();

}  // namespace graphweld
