#include "executor/lower/elementwise/chains.h"

#include <algorithm>
#include <cctype>

#include "executor/lower/elementwise/translation.h"
#include "executor/prepare/quantization/quantizers.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr size_t kMostNodes = 32;
constexpr size_t kMostNamedNodes = 4;
constexpr int kDeepestProducer = 6;

struct Chain {
  bool Contains(const Node* node) const { return std::ranges::count(nodes, node) > 0; }

  std::vector<const Node*> nodes;  // Producers first.
  Translation translation;
};

// Adds a node, after the elementwise producers of those operands that no earlier step computes.
bool Join(const Lowering& lowering, Chain& chain, const Node& node, int depth) {
  if (depth > kDeepestProducer || !lowering.CanAbsorb(node) || !node.output() || TableLookUpFrom(node) ||
      node.output()->type.shape != chain.nodes.front()->output()->type.shape) {
    return false;
  }
  for (const Value* input : node.inputs) {
    if (!input || lowering.IsReady(*input) || chain.Contains(input->producer)) continue;
    if (!input->producer || !Join(lowering, chain, *input->producer, depth + 1)) return false;
  }
  chain.nodes.push_back(&node);
  return chain.nodes.size() <= kMostNodes && chain.translation.Append(node) &&
         chain.translation.instructions.size() + chain.nodes.size() <= kMostInstructions;
}

// A DequantizeLinear is left to a reader that can do it, so it joins a chain only with that reader.
const Node& WithItsReader(const Node& node) {
  const Node* reader = DequantizesBytes(&node) ? node.output()->SoleUser() : nullptr;
  return reader && ReadsCodes(*reader) ? *reader : node;
}

void Grow(const Lowering& lowering, Chain& chain) {
  for (size_t i = 0; i < chain.nodes.size(); ++i) {
    for (const Use& use : chain.nodes[i]->output()->uses) {
      if (chain.nodes.size() == kMostNodes) return;
      if (chain.Contains(use.node) || !lowering.CanAbsorb(*use.node)) continue;
      if (Chain longer = chain; Join(lowering, longer, WithItsReader(*use.node), 0))
        chain = std::move(longer);
    }
  }
}

// The elements that a view really has, not counting repetitions.
int64_t DistinctSize(const View& view) {
  int64_t size = 1;
  for (int axis = 0; axis < view.rank(); ++axis) size *= view.strides[axis] == 0 ? 1 : view.dims[axis];
  return size;
}

View Aligned(View view, const Source& source, const Dims& dims) {
  view.dims.insert(view.dims.end(), source.trailing_axes, 1);
  view.strides.insert(view.strides.end(), source.trailing_axes, 0);
  return view.BroadcastTo(dims);
}

// Results lie as the largest operand that is computed at run time does.
AxisOrder ChooseOrder(const Lowering& lowering, const std::vector<Source>& sources, const Dims& dims) {
  AxisOrder order = RowMajor(static_cast<int>(dims.size()));
  int64_t largest = 0;
  for (const Source& source : sources) {
    if (!source.value || source.value->is_constant()) continue;
    const View view = Aligned(lowering.Peek(*source.value), source, dims);
    if (DistinctSize(view) <= largest) continue;
    largest = DistinctSize(view);
    order = view.Order();
  }
  // Axes of length 1 may stand anywhere, but the innermost one must be a real row.
  std::ranges::stable_partition(order, [&](int axis) { return dims[axis] == 1; });
  return order;
}

// An operand that lies across the result is transposed first, which is faster than reading it with a stride.
View ReadSource(Lowering& lowering, const Source& source, const Dims& dims, const AxisOrder& order) {
  if (!source.value) return Aligned(lowering.ReadConstant(source.constant), source, dims);
  const View lying = Aligned(lowering.Peek(*source.value), source, dims);
  if (source.trailing_axes > 0 || order.empty() || std::abs(lying.strides[order.back()]) <= 2) {
    return Aligned(lowering.Read(*source.value), source, dims);
  }
  const int missing_axes = lying.rank() - source.value->type.rank();
  AxisOrder own_order;
  for (int axis : order) {
    if (axis >= missing_axes) own_order.push_back(axis - missing_axes);
  }
  return Aligned(lowering.Read(*source.value, own_order), source, dims);
}

std::string NameOf(const Chain& chain) {
  std::string name;
  for (size_t i = 0; i < std::min(chain.nodes.size(), kMostNamedNodes); ++i) {
    if (i > 0) name += '+';
    for (char letter : chain.nodes[i]->op) name += static_cast<char>(std::tolower(letter));
  }
  return chain.nodes.size() > kMostNamedNodes ? StrCat(name, "+", chain.nodes.size() - kMostNamedNodes)
                                              : name;
}

}  // namespace

bool LowerElementwise(Lowering& lowering, const Node& node) {
  Chain chain{{&node}};
  if (!chain.translation.Append(node)) return false;
  Grow(lowering, chain);

  const Dims dims = DimsOf(*node.output());
  const AxisOrder order = ChooseOrder(lowering, chain.translation.sources, dims);
  std::vector<View> views;
  for (const Source& source : chain.translation.sources)
    views.push_back(ReadSource(lowering, source, dims, order));
  std::vector<Instruction> instructions = chain.translation.instructions;
  for (const Node* member : chain.nodes) {
    if (member != &node) lowering.Absorb(*member);
  }
  for (const Node* member : chain.nodes) {
    const Value& result = *member->output();
    if (std::ranges::all_of(result.uses, [&](const Use& use) { return chain.Contains(use.node); })) continue;
    instructions.push_back(chain.translation.StoreOf(result, static_cast<int>(views.size())));
    views.push_back(lowering.WriteRows(result, order));
  }
  lowering.Emit(NameOf(chain), CompileProgram(lowering, instructions, std::move(views), order));
  return true;
}

}  // namespace graphweld
