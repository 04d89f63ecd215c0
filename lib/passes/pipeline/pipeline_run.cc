// Running a pipeline.
#include <algorithm>
#include <chrono>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/infer/onnx_disagreements.h"
#include "passes/convert/opset.h"
#include "passes/lowering/lower_opset.h"
#include "passes/pipeline/pipeline.h"
#include "passes/rules/rule_passes.h"
#include "passes/standardize/standard_operators.h"
#include "support/text.h"

namespace graphweld {
namespace {

using Clock = std::chrono::steady_clock;

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

class Runner {
 public:
  Runner(Model& model, const Pipeline& pipeline, const std::function<void(const std::string&)>& on_pass)
      : pipeline_(pipeline),
        on_pass_(on_pass),
        rewriter_(model, WithTimedApproval(pipeline.limits)),
        weight_bytes_(WeightBytes(model)) {}

  PipelineResult Run() {
    if (pipeline_.opset != 0 && pipeline_.opset < rewriter_.model().OpsetOf()) Lower();
    for (const PipelineStep& step : pipeline_.steps) RunStep(step);
    rewriter_.RefreshTypes();
    result_.rewrites = rewriter_.log();
    result_.runaways.insert(rewriter_.runaways().begin(), rewriter_.runaways().end());
    result_.time_ms = -approval_ms_;
    return std::move(result_);
  }

 private:
  // Approving a rewrite is no part of a pass's time.
  RewriteLimits WithTimedApproval(RewriteLimits limits) {
    if (!limits.approves) return limits;
    limits.approves = [this](const std::string& name, const Node& anchor, const Editor& editor) {
      const Clock::time_point start = Clock::now();
      const bool approved = pipeline_.limits.approves(name, anchor, editor);
      approval_ms_ += MillisecondsSince(start);
      return approved;
    };
    return limits;
  }

  // A function would keep the old opset, and what is unused or known beforehand must not stand in the way.
  void Lower() {
    RunNamed("inline_functions");
    RunNamed("unused_imports");
    PipelineStep clean_up;
    for (const char* name :
         {"dead_code", "constant_folding", "control_flow", "sequences", "no_ops", "einsum"}) {
      if (Holds(pipeline_.steps, name)) clean_up.group.push_back({name});
    }
    RunStep(clean_up);
    if (!rewriter_.IsCapped()) result_.warnings = LowerOpset(rewriter_, pipeline_.opset);
  }

  static bool Holds(const std::vector<PipelineStep>& steps, const std::string& name) {
    return std::ranges::any_of(
        steps, [&](const PipelineStep& step) { return step.name == name || Holds(step.group, name); });
  }

  void RunStep(const PipelineStep& step) {
    if (!step.name.empty()) return RunNamed(step.name);
    const std::vector<Rewrite>& log = rewriter_.log();
    size_t before = 0;
    for (int round = 0; round < step.max_rounds; ++round) {
      before = log.size();
      for (const PipelineStep& inner : step.group) RunStep(inner);
      if (log.size() == before) return;
    }
    if (step.max_rounds < PipelineStep().max_rounds) return;  // Cut short on purpose.
    for (; before < log.size(); ++before) result_.runaways.insert(log[before].name);
  }

  void RunNamed(const std::string& name) {
    const Pass* pass = FindPass(name);
    if (pipeline_.limits.skipped_names.contains(name) || (pass && !rewriter_.Allows(pass->exactness))) return;
    // A pass that has already seen this very graph has nothing to do.
    const std::vector<Rewrite>& log = rewriter_.log();
    const size_t before = log.size();
    const auto [seen, is_first] = seen_at_.try_emplace(name, before);
    if (!is_first && seen->second == before) return;
    seen->second = before;

    if (on_pass_) on_pass_(name);
    const Clock::time_point start = Clock::now();
    const double earlier_approval_ms = approval_ms_;
    rewriter_.RefreshTypes();
    const PassContext context{rewriter_, pipeline_.options, name, weight_bytes_};
    pass ? pass->run(context) : RunRule(context, name);
    // Only now does it show which input dimensions the functions combine, and which are a cache's.
    if (name == "inline_functions" && log.size() > before) InferModel(rewriter_.model());

    if (is_first) result_.passes.push_back({name});
    PassStatistics& statistics = *std::ranges::find(result_.passes, name, &PassStatistics::name);
    statistics.time_ms += MillisecondsSince(start) - (approval_ms_ - earlier_approval_ms);
    statistics.rewrites += static_cast<int64_t>(log.size() - before);
    for (size_t i = before; i < log.size(); ++i)
      statistics.nodes_removed += std::ssize(log[i].erased) - std::ssize(log[i].added);
  }

  const Pipeline& pipeline_;
  const std::function<void(const std::string&)>& on_pass_;
  Rewriter rewriter_;
  int64_t weight_bytes_;
  std::map<std::string, size_t> seen_at_;  // The length of the log when each pass last began.
  double approval_ms_ = 0;
  PipelineResult result_;
};

// A new node carries the name of the node that it was built at. Where that was another operator, or the name
// is taken, its own operator and a number are added.
void NameNewNodes(Model& model, int first_new) {
  if (model.node_count() == first_new) return;
  std::unordered_map<std::string_view, std::string_view> former_ops;
  std::unordered_set<std::string_view> taken;
  for (int id = 0; id < first_new; ++id) {
    const Node& node = model.node(id);
    if (node.name.empty()) continue;
    former_ops.emplace(node.name, node.op);
    if (node.alive) taken.insert(node.name);
  }
  std::unordered_map<std::string, int> numbers;
  for (int id = first_new; id < model.node_count(); ++id) {
    Node& node = model.node(id);
    if (!node.alive || node.is_sink()) continue;
    const auto former = former_ops.find(node.name);
    const bool fits = former == former_ops.end() || former->second == node.op;
    const std::string base = node.name.empty() ? node.op : fits ? node.name : StrCat(node.name, "/", node.op);
    for (node.name = base; taken.contains(node.name);) node.name = StrCat(base, "_", ++numbers[base]);
    taken.insert(node.name);
    for (Value* output : node.outputs) {
      if (output && output->name.empty()) output->name = StrCat(node.name, "_output_", output->output_index);
    }
  }
}

std::vector<std::string> Assumptions(const Model& model) {
  std::vector<std::string> positive, shared, partly_shared;
  std::map<std::string, std::map<std::string, std::vector<std::string>>> places;  // By name and by symbol.
  bool dynamic = false;
  for (const Value* input : model.graph().inputs) {
    for (int axis = 0; axis < input->type.rank(); ++axis) {
      const Expr& dim = input->type.dim(axis);
      if (dim.is_constant()) continue;
      dynamic = true;
      const std::string place = StrCat(input->name, "[", axis, "]");
      const std::string name = dim.symbol().empty() ? place : input->declared.dim(axis).symbol();
      if (!places.contains(name) && dim.Range().low > 0) positive.push_back(name);
      places[name][dim.symbol()].push_back(place);
    }
  }
  for (const auto& [name, groups] : places) {
    for (const auto& [symbol, group] : groups) {
      if (group.size() < 2) continue;
      if (groups.size() == 1) {
        shared.push_back(name);
        continue;
      }
      std::vector<std::string> others;
      for (const auto& [other_symbol, other] : groups) {
        if (other_symbol != symbol) others.insert(others.end(), other.begin(), other.end());
      }
      partly_shared.push_back(others.size() < group.size() ? StrCat("one size wherever ", name,
                                                                    " stands, except in ", Join(others, ", "))
                                                           : StrCat("one size: ", Join(group, ", ")));
    }
  }
  std::vector<std::string> assumptions;
  if (!positive.empty()) assumptions.push_back(StrCat("at least 1: ", Join(positive, ", ")));
  if (!shared.empty())
    assumptions.push_back(StrCat("one size wherever the name stands: ", Join(shared, ", ")));
  assumptions.insert(assumptions.end(), partly_shared.begin(), partly_shared.end());
  if (dynamic) assumptions.push_back(StrCat("no dimension is above ", kMaxDimension));
  if (dynamic) assumptions.emplace_back("a size that is computed for a Reshape is 0 only where it means 0");
  if (dynamic) assumptions.emplace_back("what is computed from sizes fits its integer type");
  return assumptions;
}

// No spelling of a hard swish below opset 14 is fast in both runtimes.
void WarnOfHardSigmoid(const Model& model, PipelineResult& result) {
  const auto made_one = [&](const Rewrite& rewrite) {
    const auto stays = [&](int id) { return model.node(id).alive && model.node(id).Is("HardSigmoid"); };
    return rewrite.name == "hard_swish_gate" && std::ranges::any_of(rewrite.added, stays);
  };
  if (model.portable && std::ranges::any_of(result.rewrites, made_one))
    result.warnings.emplace_back(
        "OpenVINO runs the new HardSigmoids slowly; for it, add --opset 14 or --preset openvino");
}

}  // namespace

PipelineResult RunPipeline(Model& model, const Pipeline& pipeline,
                           const std::function<void(const std::string&)>& on_pass) {
  const Clock::time_point start = Clock::now();
  const int first_new = model.node_count();
  InferModel(model);
  const int old_opset = model.OpsetOf();
  if (pipeline.opset > old_opset) RaiseOpset(model, pipeline.opset);
  if (model.portable) RaiseOlderNodes(model);
  std::vector<std::string> notes;
  if (pipeline.standard_operators) notes = UseStandardOperators(model);
  PipelineResult result = Runner(model, pipeline, on_pass).Run();
  if (!result.rewrites.empty()) {
    CheckStructure(model);
    result.assumptions = Assumptions(model);
  }
  if (model.portable) RestateMisinferredNodes(model);
  if (model.OpsetOf() > old_opset) result.warnings = LostKernels(model, old_opset);
  WarnOfHardSigmoid(model, result);
  result.warnings.insert(result.warnings.begin(), notes.begin(), notes.end());
  NameNewNodes(model, first_new);
  result.time_ms += MillisecondsSince(start);
  return result;
}

}  // namespace graphweld
