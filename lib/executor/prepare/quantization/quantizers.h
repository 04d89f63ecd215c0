// Questions about QuantizeLinear and DequantizeLinear that the rewrites and the lowering share.
#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernels/integer/quantization.h"

namespace graphweld {

inline bool IsByte(const Value* value) {
  return value && (value->type.element == ElementType::kUint8 || value->type.element == ElementType::kInt8);
}

// Whether the node is that operator, between float32 and bytes, with a float32 scale and without blocks.
bool QuantizesToBytes(const Node* node);
bool DequantizesBytes(const Node* node);

// The parameters of either, if they are constants that hold for the whole tensor and the scale is positive
// and normal.
std::optional<kernels::Quantization> QuantizationOf(const Node& node);

// Whether the step that computes `reader` can also dequantize an operand, which then need not exist as
// floats.
bool ReadsCodes(const Node& reader);

// table[codes], which is written Gather(table, Cast(codes)). A negative index counts from the end, so codes
// of either sign pick the entry that their bits name.
struct TableLookUp {
  const Node* cast;
  const Node* gather;
  const Tensor& table() const { return gather->input(0)->constant; }
};
inline constexpr int64_t kTableSize = 256;
std::optional<TableLookUp> TableLookUpFrom(const Node& cast);

// Moves each node that is best absorbed by its reader to just before the first one: a DequantizeLinear, or
// the product of two scales. The step of the reader's other operand then finds it still to be lowered.
void DeferDequantizers(std::vector<const Node*>& sorted);

}  // namespace graphweld
