// Replaces what is known before the model runs by constants. A result that is too large for the budget stays
// a node, but is still looked through: a small result that follows from it is folded.
#include <algorithm>
#include <unordered_map>

#include "ops/reference/folding.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "ops/schema/runtime_dependence.h"
#include "passes/pipeline/entry_points.h"
#include "support/error.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

constexpr int64_t kBytesOfANode = 64;  // About what a node takes in the file, and folding gives back.
// Bounds on the work of one fold. A result may always be as large as the weights that it replaces.
constexpr int64_t kMaxDeferredBytes = int64_t{64} << 20;
constexpr int kMaxDeferredNodes = 64;
constexpr double kMaxFlops = 4e9;

// Empty when an output is no tensor, or its size is not known.
std::optional<int64_t> OutputBytes(const Node& node) {
  int64_t bytes = 0;
  for (const Value* output : node.outputs) {
    if (!output) continue;
    const std::optional<int64_t> size = output->type.StaticSize();
    if (!size || *size > kMaxAllocationBytes) return std::nullopt;
    bytes += (*size * BitsOf(output->type.element) + 7) / 8;
  }
  return bytes;
}

bool IsFoldable(const Node& node) {
  const auto is_numeric = [](const Value* value) {
    return !value || (value->type.is_tensor() && IsNumeric(value->type.element));
  };
  return IsDeterministic(node) && !HasTrait(node, kQuantization) && node.Subgraphs().empty() &&
         std::ranges::all_of(node.inputs, is_numeric) && std::ranges::all_of(node.outputs, is_numeric) &&
         CountFlops(node).value_or(0) <= kMaxFlops;
}

class Folder {
 public:
  explicit Folder(const PassContext& context) : context_(context) {
    const auto share =
        static_cast<int64_t>(context.options.fold_growth * static_cast<double>(context.loaded_weight_bytes));
    room_ = context.loaded_weight_bytes +
            std::max({share, context.options.fold_allowance_bytes, context.options.fold_total_bytes}) -
            WeightBytes(context.model());
  }

  void Visit(Node& node) {
    if (FoldFromTypes(node)) return;
    // The executor has folded all Casts of weights but those that its kernels do as they load.
    if (!context_.model().portable && node.Is("Cast") && BitsOf(node.input(0)->type.element) == 16 &&
        IsFloat(node.input(0)->type.element))
      return;
    int64_t cone = 1;
    for (const Value* input : node.inputs) {
      if (!input || input->is_constant()) continue;
      const auto found = input->producer ? deferred_.find(input->producer->id) : deferred_.end();
      if (found == deferred_.end()) return;
      cone += found->second;
    }
    if (cone > kMaxDeferredNodes || !IsFoldable(node)) return;
    // With all operands known, only a selection from them (NonZero, Unique) has an open size.
    const std::optional<int64_t> bytes = OutputBytes(node);
    const bool selects =
        node.Is("NonZero") || node.Is("Unique") || node.Is("Compress") || node.Is("Constant");
    const int64_t freed = FreedBytes(node);
    const bool is_paid_for = IsCutUp(node.input(0));
    if (is_paid_for || (bytes ? Fits(*bytes - freed) : selects)) {
      Fold(node, freed, is_paid_for);
    } else if (bytes && *bytes <= kMaxDeferredBytes) {
      deferred_[node.id] = cone;
    }
  }

 private:
  bool Fits(int64_t growth) const {
    return growth <= kBytesOfANode || (growth <= room_ && growth <= context_.options.fold_limit_bytes);
  }

  bool FoldFromTypes(Node& node) {
    bool folded = false;
    for (Value* output : node.outputs) {
      if (!output || output->uses.empty() || HasTrait(node, kQuantization)) continue;
      const Tensor tensor = ValueFromType(output->type);
      if (!tensor) continue;
      folded |= context_.rewriter.Apply(context_.name, node, [&](Builder& builder) {
        builder.ReplaceEqual(*output, builder.Constant(tensor));
      });
    }
    return folded;
  }

  // The constants that only this node reads, directly or through deferred nodes.
  static int64_t FreedBytes(const Node& node) {
    int64_t bytes = 0;
    std::unordered_map<const Value*, size_t> reads;
    for (std::vector<const Node*> freed = {&node}; !freed.empty();) {
      const Node* reader = freed.back();
      freed.pop_back();
      for (const Value* input : reader->inputs) {
        if (!input || ++reads[input] != input->uses.size()) continue;
        if (input->is_constant()) {
          bytes += input->constant.byte_size();
        } else if (input->producer->outputs.size() == 1) {
          freed.push_back(input->producer);
        }
      }
    }
    return bytes;
  }

  // Weights that are only cut into pieces are freed with the last piece, which pays for the others.
  static bool IsCutUp(const Value* weights) {
    if (!weights || !weights->is_constant() || weights->uses.size() > kMaxDeferredNodes) return false;
    int64_t left = weights->constant.byte_size();
    for (const Use& use : weights->uses) {
      const auto is_known = [](const Value* input) { return !input || input->is_constant(); };
      if (!HasTrait(*use.node, kMovement) || !std::ranges::all_of(use.node->inputs, is_known)) return false;
      left -= OutputBytes(*use.node).value_or(kMaxAllocationBytes);
    }
    return left >= 0;
  }

  std::vector<Datum> Evaluate(const Node& node) const {
    std::vector<Datum> operands;
    for (const Value* input : node.inputs) {
      if (input && !input->is_constant()) {
        operands.push_back(Evaluate(*input->producer)[input->output_index]);
      } else {
        operands.emplace_back(input ? input->constant : Tensor());
      }
    }
    if (context_.model().portable && IsRuntimeDependent(node, operands))
      throw Refusal{"runtimes disagree on it"};
    std::vector<Datum> results = EvaluateNode(context_.model(), node, operands);
    for (const Datum& operand : operands) {
      if (operand) operand.tensor.ReleasePages();
    }
    return results;
  }

  void Fold(Node& node, int64_t freed, bool is_paid_for) {
    int64_t growth = -freed;
    const bool folded = context_.rewriter.Apply(context_.name, node, [&](Builder& builder) {
      std::vector<Value*> constants;
      for (const Datum& result : Evaluate(node)) {
        constants.push_back(result.tensor ? builder.Constant(result.tensor) : nullptr);
        growth += result.tensor ? result.tensor.byte_size() : 0;
      }
      if (!Fits(growth) && !is_paid_for && !node.Is("Constant")) throw Refusal{"the result is too large"};
      builder.ReplaceNode(node, constants);
    });
    if (folded) room_ -= growth;
  }

  const PassContext& context_;
  int64_t room_;  // The bytes by which the weights may still grow.
  std::unordered_map<int, int64_t>
      deferred_;  // By id, known nodes over budget: the nodes to evaluate for each.
};

}  // namespace

void ConstantFoldingPass(const PassContext& context) {
  Folder folder(context);
  context.rewriter.ForEachNode([&](Node& node) { folder.Visit(node); });
}

}  // namespace graphweld
