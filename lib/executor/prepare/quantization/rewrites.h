// Rewrites of the executor's copy of a quantized model, after which its bytes stay bytes from one integer
// product to the next. Every way of writing such a product becomes the one that the integer kernels match:
//
//   MatMulInteger or ConvInteger, [Add of an int32 bias], Cast, Mul by the scales, [Add of a float bias]
#pragma once

#include "graph/graph.h"
#include "rewrite/rewriter.h"

namespace graphweld {

// At level 0 this only spells out the QLinear operators, which have no kernels of their own.
void KeepQuantized(Model& model, int level);

// Whether the node may dequantize the weights or the bias of a product, and so is not to be folded before
// KeepQuantized has seen it.
bool DequantizesParameters(const Node& node);

// The parts of KeepQuantized, in their order. Those that take a node do nothing unless it is of their kind.

// QLinearConv and QLinearMatMul.
void SpellOutQLinear(Rewriter& rewriter, Node& node);
// What only moves elements, or takes their maximum, does so on the codes.
void MoveCodes(Rewriter& rewriter, Node& node);
// A Conv, MatMul or Gemm of dequantized operands.
void MultiplyCodes(Rewriter& rewriter, Node& node);
// Each chain of elementwise nodes from one tensor of codes to another becomes a table of its 256 results.
void TabulateChains(Rewriter& rewriter);
// Each reader that can dequantize for itself gets a DequantizeLinear of its own.
void SeparateReaders(Rewriter& rewriter, Node& node);

}  // namespace graphweld
