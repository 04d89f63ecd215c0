// The second model is copied, node by node, into a clone of the first. A tensor that equals one of the first
// model is an anchor: its readers read that one instead. So what lies between anchors is a site.
#include "verify/paired_tensors.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "executor/prepare/partition.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "rewrite/builder.h"
#include "verify/site_checker.h"

namespace graphweld {
namespace {

// A later node may hide a difference, as a second clamp hides that the first was dropped. One that shows in
// this many tensors in a row stands.
constexpr int kConfirmations = 3;
// Each pair that differs makes the next site larger. After this many in a row the graphs have parted for
// good.
constexpr int kMostMisses = 24;
constexpr SiteEffort kPairingEffort = {.each_on_real = true, .runs = 4000, .extremes_work = 1e11};

Model WithoutFunctions(const Model& model) {
  Model copy = model.Clone();
  if (!copy.functions.empty()) RunPipeline(copy, {.steps = {{.group = {{"inline_functions"}}}}});
  return copy;
}

// A difference that no later pair has cleared yet.
struct Suspicion {
  LocalResult first;
  int count = 0;
};

class TensorPairing {
 public:
  TensorPairing(const ModelPair& pair, const VerifyOptions& options, bool amplify)
      : joint_(WithoutFunctions(pair.expected)),
        second_(WithoutFunctions(pair.actual)),
        copier_(second_, present_, joint_, [](const Value&) { return false; }),
        checker_(joint_, options, results_),
        amplify_(amplify) {
    effort_.extremes = options.compares_tensors && !options.trial.tolerance.approximate;
    for (size_t i = 0; i < joint_.graph().inputs.size(); ++i)
      Anchor(*second_.graph().inputs[i], *joint_.graph().inputs[i], *joint_.graph().inputs[i]);
    for (Node* node : SortedNodes(joint_.graph())) {
      by_operands_.try_emplace(KeyOf(*node, [](const Value* value) { return value; }), node);
      for (Value* output : node->outputs) {
        if (output && !output->name.empty()) by_name_[output->name] = output;
      }
    }
    for (size_t i = 0; i < second_.graph().outputs().size(); ++i)
      outputs_[second_.graph().outputs()[i]] = joint_.graph().outputs()[i];
  }

  PairedComparison Run() {
    for (const Node* node : SortedNodes(second_.graph())) {
      if (misses_ == kMostMisses || effort_.runs == 0) {
        ++found_.unchecked;
        break;
      }
      if (!IsUnused(*node)) Visit(*node);
      if (found_.difference) break;
    }
    return std::move(found_);
  }

 private:
  using Key = std::pair<std::string, std::vector<uint64_t>>;

  template <typename Counterpart>
  static Key KeyOf(const Node& node, const Counterpart& counterpart) {
    Key key{node.op, {}};
    for (const Value* operand : OperandsOf(node)) {
      const Value* other = operand->is_constant() ? nullptr : counterpart(operand);
      key.second.push_back(operand->is_constant() ? operand->constant.Hash() : other ? other->id : -1);
    }
    return key;
  }

  void Anchor(const Value& value, Value& counterpart, Value& in_its_shape) {
    counterparts_[&value] = &counterpart;
    copier_.Substitute(value, in_its_shape);
    anchors_.insert({&counterpart, &in_its_shape});
    if (&counterpart == &in_its_shape) equal_.insert(&value);
    suspicions_.erase(&value);
  }

  void Visit(const Node& node) {
    const auto entry =
        by_operands_.find(KeyOf(node, [&](const Value* value) { return counterparts_[value]; }));
    const Node* twin =
        entry != by_operands_.end() && SameWork(*entry->second, node) ? entry->second : nullptr;
    bool reads_the_same = true;
    Suspicion suspicion;
    for (const Value* operand : OperandsOf(node)) {
      reads_the_same &= operand->is_constant() || equal_.contains(operand);
      const auto earlier = suspicions_.find(operand);
      if (earlier != suspicions_.end() && earlier->second.count > suspicion.count)
        suspicion = earlier->second;
    }
    for (const Value* value : node.outputs) {
      if (!value) continue;
      Value* other = twin ? twin->outputs[value->output_index] : nullptr;
      const bool is_output = outputs_.contains(value);
      if (other && reads_the_same && (!is_output || outputs_[value] == other)) {
        Anchor(*value, *other, *other);
        continue;
      }
      Value& copy = copier_.Copy(*value);
      TryInferNode(*copy.producer);
      if (suspicion.count > 0) suspicions_[value] = suspicion;
      if (const auto named = by_name_.find(value->name); named != by_name_.end()) other = named->second;
      if (is_output) other = outputs_[value];
      if (other && !value->uses.empty()) Compare(*value, copy, *other, is_output);
    }
  }

  // The first model's tensor in the shape of the second's; null when they cannot hold the same elements.
  Value* InShapeOf(Value& value, const Type& type) {
    if (!Contradicts(value.type, type)) return &value;
    if (value.type.element != type.element || !value.type.shape || !type.shape) return nullptr;
    const auto target = ConstantReshapeTarget(value.type.shape, *type.shape);
    if (!target || Product(*value.type.shape) != Product(*type.shape)) return nullptr;
    Editor editor(joint_);
    Node& reshape =
        *editor.AddNode(joint_.graph(), {"Reshape", {&value, editor.AddConstant(Tensor::Int64s(*target))}});
    reshape.output()->name = value.name;
    TryInferNode(reshape);
    Model::AddOutput(joint_.graph(), *reshape.output(), {});  // Or the commit would erase it.
    editor.Commit();
    return reshape.output();
  }

  Site SiteBetweenAnchors(const Value& expected, const Value& actual) const {
    Site site{.claims = {{&expected, &actual}}};
    for (std::vector<const Value*> pending = {&expected, &actual}; !pending.empty();) {
      const Value* value = pending.back();
      pending.pop_back();
      if (!value || !value->producer || anchors_.contains(value)) continue;
      if (site.nodes.insert(value->producer).second)
        pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
    }
    return site;
  }

  void Compare(const Value& value, const Value& copy, Value& other, bool is_output) {
    Value* expected = InShapeOf(other, copy.type);
    if (!expected) return;
    counterparts_[&value] = &other;
    Site site = SiteBetweenAnchors(*expected, copy);
    const LocalResult result = checker_.Check(site, effort_);
    const bool suspected = suspicions_.contains(&value);
    if (!result.differs() && !(suspected && result.outcome == LocalResult::kAmplifies)) {
      ++(result.outcome == LocalResult::kUnchecked ? found_.unchecked : found_.checked);
      misses_ = 0;
      return Anchor(value, other, *expected);
    }
    ++misses_;
    Suspicion& suspicion = suspicions_[&value];
    const bool on_generated = result.outcome == LocalResult::kDiffersOnGenerated;
    if (!suspected || (on_generated && suspicion.first.outcome != result.outcome)) suspicion = {result};
    ++suspicion.count;
    // Where rounding hides a fault from the outputs, only a later pair can clear a difference on real values.
    const bool is_last_chance =
        is_output || result.outcome == LocalResult::kAmplifies || misses_ == kMostMisses;
    const bool stands =
        (on_generated && (is_output || suspicion.count >= kConfirmations)) || (amplify_ && is_last_chance);
    if (stands) found_.difference = suspicion.first;
  }

  Model joint_;
  const Model second_;
  const GraphState present_;
  Excerpt copier_;
  SiteResults results_;
  SiteChecker checker_;
  SiteEffort effort_ = kPairingEffort;
  const bool amplify_;

  std::map<Key, const Node*> by_operands_;           // The first model's nodes.
  std::unordered_map<std::string, Value*> by_name_;  // Its tensors.
  std::unordered_set<const Value*> anchors_;
  // These four are keyed by the second model's tensors.
  std::unordered_map<const Value*, Value*> outputs_, counterparts_;
  std::unordered_set<const Value*> equal_;  // To their counterparts, in shape too.
  std::unordered_map<const Value*, Suspicion> suspicions_;

  PairedComparison found_;
  int misses_ = 0;
};

}  // namespace

PairedComparison ComparePairedTensors(const ModelPair& pair, const VerifyOptions& options, bool amplify) {
  return TensorPairing(pair, options, amplify).Run();
}

}  // namespace graphweld
