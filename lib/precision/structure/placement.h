// Where int8 activations go. Runtimes make an integer kernel of a node that stands between a DequantizeLinear
// and a QuantizeLinear. A product needs only the first, and gives floats without the second.
#pragma once

#include <limits>
#include <map>
#include <span>

#include "precision/structure/kept_nodes.h"
#include "precision/structure/layers.h"

namespace graphweld::precision {

// The ids of the values that all their readers get rounded, each with the value whose grid it has: its own,
// or that of the operand from which it was only moved. These are the results of int8 convolutions, and of the
// nodes between them that have integer kernels. The operand of an int8 layer is otherwise rounded for it
// alone.
using RoundedValues = std::map<int, const Value*>;

RoundedValues PlaceQuantizers(const Model& model, std::span<const Layer> layers, const NodeIds& kept);

// The node's output, or that of a Relu or Clip after it which a quantizer's own clamping can stand for.
const Value& ResultAfterClamp(const Node& node, const NodeIds& kept);

// Outside this interval, the value has no numbers that its readers can tell apart.
struct LiveInterval {
  float low = -std::numeric_limits<float>::infinity(), high = std::numeric_limits<float>::infinity();
};
LiveInterval LiveIntervalOf(const Value& value);

}  // namespace graphweld::precision
