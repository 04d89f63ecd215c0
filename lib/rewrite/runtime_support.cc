#include "rewrite/runtime_support.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "support/text.h"

namespace graphweld {
namespace {

// A rewrite replaces nodes near its anchor, so only these many are looked at.
constexpr size_t kMaxPredecessors = 48;

using TypeSet = uint64_t;
constexpr TypeSet SetOf(ElementType type) { return TypeSet{1} << static_cast<int>(type); }

// The runtime casts float16 to float32 for a kernel that lacks it.
constexpr TypeSet kSingle = SetOf(ElementType::kFloat32) | SetOf(ElementType::kFloat16);
constexpr TypeSet kReal = kSingle | SetOf(ElementType::kFloat64);
constexpr TypeSet kRealOrIndex = kReal | SetOf(ElementType::kInt32) | SetOf(ElementType::kInt64);
constexpr TypeSet kWideNumber = kRealOrIndex | SetOf(ElementType::kUint32) | SetOf(ElementType::kUint64);
constexpr TypeSet kByte = SetOf(ElementType::kInt8) | SetOf(ElementType::kUint8);
constexpr TypeSet kAllButBfloat16 = ~SetOf(ElementType::kBfloat16);

struct KernelTypes {
  std::string_view op;
  int since_opset;
  TypeSet types;
};

// By operator, the newest first: what releases 1.26 to 1.32 all have. Other operators have a kernel for each
// type that the nodes which they replace can have.
constexpr KernelTypes kKernelTypes[] = {
    {"Attention", 0, kSingle},
    {"AveragePool", 0, kSingle},
    {"Clip", 12, kWideNumber | kByte},
    {"Clip", 0, kSingle},
    {"Conv", 0, kSingle},
    {"ConvTranspose", 0, kSingle},
    {"Expand", 0, kAllButBfloat16},
    {"Gelu", 0, kSingle},
    {"Gemm", 0, kReal},
    {"GlobalAveragePool", 0, kSingle},
    {"InstanceNormalization", 0, kSingle},
    {"MatMul", 0, kWideNumber},
    {"Max", 12, kWideNumber | kByte},
    {"Min", 12, kWideNumber | kByte},
    {"Pad", 11, kWideNumber | kByte | SetOf(ElementType::kBool)},
    {"ReduceMean", 0, kRealOrIndex},
    {"ReduceSum", 0, kRealOrIndex},
    {"Relu", 0, kReal | SetOf(ElementType::kInt32) | SetOf(ElementType::kInt8)},
    {"Resize", 0, kSingle | kByte | SetOf(ElementType::kInt32)},
    {"RotaryEmbedding", 0, kSingle},
    {"Tile", 0, kAllButBfloat16},
    {"Where", 0, kRealOrIndex | SetOf(ElementType::kUint8) | SetOf(ElementType::kString)},
};

ElementType ResultElement(const Node& node) {
  return node.output() ? node.output()->type.element : ElementType::kUnknown;
}

bool LacksKernel(const Node& node) {
  const ElementType element = ResultElement(node);
  if (element == ElementType::kUnknown) return false;
  for (const KernelTypes& kernel : kKernelTypes) {
    if (node.Is(kernel.op) && node.opset >= kernel.since_opset) return (kernel.types & SetOf(element)) == 0;
  }
  // Whatever computes in bfloat16 has none.
  return element == ElementType::kBfloat16 && (node.Is("Add") || node.Is("Mul") || node.Is("Softmax"));
}

// The sizes for which the node's kernel refuses 0.
std::vector<Expr> SizesThatMustBePositive(const Node& node) {
  std::vector<Expr> sizes;
  const auto add = [&](const Value* operand, int first_axis) {
    for (int axis = first_axis; operand && axis < operand->type.rank(); ++axis)
      sizes.push_back(operand->type.dim(axis));
  };
  if (node.Is("Attention")) {
    for (const int index : {0, 1, 2}) add(node.input(index), 0);
  } else if (node.Is("GroupNormalization")) {
    add(node.input(0), 0);
  } else if (node.Is("LayerNormalization") || node.Is("RMSNormalization")) {
    add(node.input(1), 0);
  } else if (node.Is("Conv") || (node.is_standard() && node.op.ends_with("Pool"))) {
    add(node.input(0), node.Is("Conv") ? 2 : 1);
  }
  return sizes;
}

// The anchor and the nodes that lead to it, the nearest first.
std::vector<const Node*> Predecessors(const Node& anchor) {
  std::vector<const Node*> nodes = {&anchor};
  for (size_t next = 0; next < nodes.size(); ++next) {
    for (const Value* input : nodes[next]->inputs) {
      if (nodes.size() == kMaxPredecessors) return nodes;
      if (input && input->producer && std::ranges::count(nodes, input->producer) == 0)
        nodes.push_back(input->producer);
    }
  }
  return nodes;
}

}  // namespace

std::string RuntimeObstacle(const Node& node, const Node& anchor) {
  const auto lacks_one_too = [&](const Node* old) {
    return ResultElement(*old) == ResultElement(node) && LacksKernel(*old);
  };
  if (LacksKernel(node) && std::ranges::none_of(Predecessors(anchor), lacks_one_too))
    return StrCat("ONNX Runtime has no ", node.op, " for ", NameOf(ResultElement(node)));
  for (const Expr& size : SizesThatMustBePositive(node)) {
    const auto needs_it_too = [&](const Node* old) {
      return std::ranges::count(SizesThatMustBePositive(*old), size) > 0;
    };
    if (!ProvenLess(0, size) && std::ranges::none_of(Predecessors(anchor), needs_it_too))
      return StrCat("ONNX Runtime's ", node.op, " refuses an empty axis, and ", size.ToString(), " may be 0");
  }
  return "";
}

}  // namespace graphweld
