#include "executor/prepare/specialization.h"

#include <algorithm>
#include <set>

#include "executor/prepare/decomposition.h"
#include "executor/prepare/half_precision.h"
#include "executor/prepare/quantization/rewrites.h"
#include "executor/prepare/stored_weights.h"
#include "graph/editor.h"
#include "graph/inlining.h"
#include "graph/traversal.h"
#include "ops/expansion/expand.h"
#include "ops/infer/inference.h"
#include "ops/reference/folding.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "passes/pipeline/pipeline.h"
#include "passes/runtimes/dead_rows.h"
#include "support/error.h"

namespace graphweld {
namespace {

// A constant result may be this large, or else four times its operands, as widened weights are.
constexpr int64_t kFoldedBytes = int64_t{32} << 20;

bool HoldsTensor(const Type& type) { return type.is_tensor() || type.kind == TypeKind::kUnknown; }

// Sequences and optionals keep what was known about them: their contents may change from run to run.
Type TypeFor(const Datum& datum, Type known) {
  if (HoldsTensor(known)) {
    if (datum.tensor) return Type::OfTensor(datum.tensor.type(), ToShape(datum.tensor.dims()));
    return {datum.is_sequence ? TypeKind::kSequence : TypeKind::kOptionalTensor};
  }
  known.shape.reset();
  return known;
}

void ReplaceByConstant(Editor& editor, Value& value, Tensor tensor) {
  editor.ReplaceAllUses(value, *editor.AddConstant(std::move(tensor), value.name));
}

bool IsWorthFolding(const Node& node) {
  int64_t operand_bytes = 0;
  for (const Value* input : node.inputs) {
    if (input && !input->is_constant()) return false;
    if (input) operand_bytes += input->constant.byte_size();
  }
  if (!node.Subgraphs().empty() || !IsDeterministic(node)) return false;
  if (node.output() && StoredFormOf(*node.output())) return false;
  return std::ranges::all_of(node.outputs, [&](const Value* output) {
    if (!output) return true;
    const int64_t most =
        std::max(kFoldedBytes, 4 * operand_bytes) / std::max(SizeOf(output->type.element), 1);
    return output->type.is_tensor() && output->type.StaticSize().value_or(0) <= most;
  });
}

// One sweep over the main graph, producers first. It depends on no pass, so that level 0 can check them.
class Folder {
 public:
  // `before_passes` leaves quantized weights as they are, for KeepQuantized.
  explicit Folder(Model& model, bool before_passes = false)
      : model_(model), editor_(model), before_passes_(before_passes) {}

  int64_t Run() {
    pending_ = SortedNodes(model_.graph());
    std::ranges::reverse(pending_);
    for (Node* node : pending_) {
      if (node->alive && IsUnused(*node)) editor_.Erase(*node);
    }
    Commit();
    while (!pending_.empty()) {
      Node& node = *pending_.back();
      pending_.pop_back();
      if (!node.alive) continue;
      try {
        Visit(node);
      } catch (const Error& error) {
        Fail(error.kind(), "node ", node.Label(), ": ", error.what());
      }
    }
    return removed_;
  }

 private:
  void Visit(Node& node) {
    if (const Function* function = model_.FindFunction(node)) {
      return Expand(node, *function->body, node.inputs, AttributesOfCall(node, *function));
    }
    if (node.Is("If") && node.input(0)->is_constant()) {
      const Tensor& condition = node.input(0)->constant;
      Require(condition.size() == 1, "the condition must have one element");
      return Expand(node, *Op(node).Subgraph(condition.IntAt(0) ? "then_branch" : "else_branch"), {}, {});
    }
    if (RunsByExpansion(node) && TryReplaceByExpansion(editor_, node)) return CommitAndVisitAdded();
    InferNode(node);
    if (before_passes_ && DequantizesParameters(node)) return;
    const auto is_tracked = [](const Value* output) { return output && output->type.elements; };
    if (std::ranges::none_of(node.outputs, is_tracked) && !IsWorthFolding(node)) return;
    std::vector<Tensor> values;
    for (const Value* output : node.outputs)
      values.push_back(output && output->type.elements ? ValueFromType(output->type) : Tensor());
    if (!(values.size() == 1 && values[0]) && IsWorthFolding(node) && MissingKernel(model_, node).empty()) {
      if (const auto results = EvaluateIfKnown(model_, node))
        std::ranges::transform(*results, values.begin(), &Datum::tensor);
    }
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] && node.outputs[i]) ReplaceByConstant(editor_, *node.outputs[i], std::move(values[i]));
    }
    Commit();
  }

  void Expand(Node& node, const Graph& body, std::span<Value* const> arguments,
              std::span<const Attribute> attributes) {
    const std::vector<Node*> originals = SortedNodes(body);
    ReplaceByBody(editor_, node, body, arguments, attributes);
    std::vector<Node*> copies;
    std::ranges::copy_if(editor_.pending().added, std::back_inserter(copies),
                         [&](const Node* copy) { return copy->graph == node.graph; });
    for (size_t i = 0; i < originals.size(); ++i) copies[i]->absorbed = {originals[i]->id};
    CommitAndVisitAdded();
  }

  // Identities in front of the graph's outputs may have been added too.
  void CommitAndVisitAdded() {
    const std::vector<Node*> added = editor_.Commit().added;
    std::copy_if(added.rbegin(), added.rend(), std::back_inserter(pending_),
                 [&](const Node* copy) { return copy->graph == &model_.graph(); });
  }

  void Commit() { removed_ += std::ssize(editor_.Commit().erased); }

  Model& model_;
  Editor editor_;
  bool before_passes_;
  std::vector<Node*> pending_;  // The next one is last.
  int64_t removed_ = 0;
};

// The number of pieces may follow from the sizes that have just been bound.
bool SplitsToSequence(const Model& model) {
  return std::ranges::any_of(model.graph().node_pool,
                             [](const Node* node) { return node->alive && node->Is("SplitToSequence"); });
}

Pipeline SequencePipeline(int level) {
  Pipeline pipeline = DefaultPipeline(level);
  KeepOnly(pipeline, {"sequences"});
  return pipeline;
}

// Weights are folded into each other while they are half, so that they stay so. Without the Casts around
// their norms and softmaxes, more composites may then be recognised.
void RunPasses(Model& model, int level) {
  if (level > 0) RunPipeline(model, DefaultPipeline(level));
  if (!WidenHalves(model)) return;
  Folder(model, level > 0).Run();
  if (level > 0) RunPipeline(model, DefaultPipeline(level));
}

}  // namespace

void BindInputs(Model& model, std::span<const Datum> inputs) {
  const std::vector<Value*>& declared = model.graph().inputs;
  Require(inputs.size() == declared.size(), "the model has ", declared.size(), " inputs, not ",
          inputs.size());
  Editor editor(model);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value& input = *declared[i];
    if (!inputs[i] && input.default_value) {
      ReplaceByConstant(editor, input, input.default_value);
      continue;
    }
    Require(inputs[i] || !input.declared.is_tensor(), "the input ", input.name, " has no value");
    const Type type = TypeFor(inputs[i], input.declared);
    Require(!Contradicts(type, input.declared), "the input ", input.name, " is ", type.ToString(),
            ", but the model takes ", input.declared.ToString());
    input.type = input.declared = type;
    input.default_value = {};
  }
  editor.Commit();
}

void CutAt(Model& model, std::span<const int> boundary, const std::vector<bool>& pinned,
           std::span<const Datum* const> data) {
  Editor editor(model);
  model.graph().inputs.clear();
  for (size_t i = 0; i < boundary.size(); ++i) {
    Value& old = model.value(boundary[i]);
    Value& input = model.NewValue(old.name);
    input.type = input.declared = TypeFor(*data[i], old.type);
    Model::AddInput(model.graph(), input);
    if (pinned[i]) {
      ReplaceByConstant(editor, old, data[i]->tensor);
    } else {
      editor.ReplaceAllUses(old, input);
    }
  }
  editor.Commit();
}

void BindRanks(Model& model, std::span<const Datum> inputs) {
  std::vector<Type> declared;
  for (const Value* input : model.graph().inputs) declared.push_back(input->declared);
  BindInputs(model, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::optional<Shape>& shape = model.graph().inputs[i]->declared.shape;
    if (declared[i].shape) {
      shape = declared[i].shape;
    } else if (shape) {
      std::ranges::generate(*shape, [] { return Expr::Unknown(); });
    }
  }
  InferModel(model);
}

int64_t Simplify(Model& model, int level) {
  int64_t removed = Folder(model, level > 0).Run();
  RunPasses(model, level);
  KeepQuantized(model, level);
  Decompose(model);
  return removed + Folder(model).Run();
}

int64_t Specialize(Model& model, int level, bool simplified) {
  int64_t removed = Folder(model, level > 0 && !simplified).Run();
  const bool runs_passes = level > 0 && (!simplified || SplitsToSequence(model));
  if (!simplified) {
    RunPasses(model, level);
  } else if (runs_passes) {
    RunPipeline(model, SequencePipeline(level));
  }
  const int nodes = model.node_count();
  KeepQuantized(model, level);
  if (level > 0) {
    Rewriter rewriter(model);
    SkipDeadRows(rewriter, "dead_rows");
  }
  Decompose(model);
  if (runs_passes || model.node_count() > nodes) removed += Folder(model).Run();
  return removed;
}

std::vector<int> SourcesOf(const Model& model, const Node& node, int source_nodes) {
  if (node.absorbed.empty()) return node.id < source_nodes ? std::vector{node.id} : std::vector<int>();
  std::set<int> reached;
  for (std::vector<int> pending = {node.id}; !pending.empty();) {
    const Node& next = model.node(pending.back());
    pending.pop_back();
    if (reached.insert(next.id).second) std::ranges::copy(next.absorbed, std::back_inserter(pending));
  }
  return {reached.begin(), reached.lower_bound(source_nodes)};
}

}  // namespace graphweld
