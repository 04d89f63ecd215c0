#include "ops/reference/interpreter.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "graph/traversal.h"
#include "ops/expansion/expand.h"
#include "ops/infer/call_limits.h"
#include "ops/schema/definition.h"
#include "ops/schema/function_body.h"
#include "support/error.h"
#include "support/interruption.h"
#include "support/tensor_elements.h"

namespace graphweld {
namespace {

std::string QualifiedName(const Node& node) {
  return node.domain.empty() ? node.op : StrCat(node.domain, '.', node.op);
}

bool LacksType(const Node& node, ElementType type) {
  if (type == ElementType::kString) return !HasTrait(node, kTakesStrings) && !HasTrait(node, kView);
  return type != ElementType::kUnknown && !IsNumeric(type);
}

std::string MissingOperator(const Node& node) {
  const Operator* entry = FindOperator(node);
  if (entry && (entry->evaluate || entry->expand || HasFunctionBody(node))) return "";
  if (node.domain.empty() && node.opset != 0 && !node.is_standard())
    return StrCat("operator ", node.op, " at opset ", node.opset);
  return StrCat("operator ", QualifiedName(node));
}

std::string MissingType(const Node& node) {
  for (const Value* input : node.inputs) {
    if (input && input->graph && !input->producer &&
        std::ranges::count(input->graph->opaque_values, input) > 0)
      return StrCat(node.op, " on the sparse tensor '", input->name, "', which cannot be made dense");
    if (input && LacksType(node, input->type.element))
      return StrCat(node.op, " on ", NameOf(input->type.element));
  }
  for (const Value* output : node.outputs) {
    if (output && LacksType(node, output->type.element))
      return StrCat(node.op, " to ", NameOf(output->type.element));
  }
  return "";
}

std::string FindMissingKernel(const Model& model, const Node& node, std::unordered_set<const Graph*>& seen) {
  std::vector<Graph*> bodies = node.Subgraphs();
  if (const Function* function = model.FindFunction(node)) {
    bodies.push_back(function->body);
  } else {
    if (std::string missing = MissingOperator(node); !missing.empty()) return missing;
    if (std::string missing = MissingType(node); !missing.empty()) return missing;
    if (const std::string why = RunsByExpansion(node) ? ObstacleToExpansion(node) : ""; !why.empty())
      return StrCat("operator ", QualifiedName(node), " (", why, ")");
  }
  for (const Graph* body : bodies) {
    if (!seen.insert(body).second) continue;
    for (const Node* inner : SortedNodes(*body)) {
      if (std::string missing = FindMissingKernel(model, *inner, seen); !missing.empty()) return missing;
    }
  }
  return "";
}

// A node of a graph, and the values that nothing reads after it.
struct Step {
  const Node* node = nullptr;
  std::vector<const Value*> last_reads;
};

std::vector<Step> Schedule(const Graph& graph) {
  const std::vector<Node*> nodes = SortedNodes(graph);
  std::vector<Step> steps(nodes.size());
  std::unordered_set<const Value*> needed(graph.outputs().begin(), graph.outputs().end());
  for (size_t i = nodes.size(); i-- > 0;) {
    steps[i].node = nodes[i];
    for (const std::vector<Value*>& values : {nodes[i]->inputs, nodes[i]->outputs, Captures(*nodes[i])}) {
      for (const Value* value : values) {
        if (value && value->graph == &graph && needed.insert(value).second)
          steps[i].last_reads.push_back(value);
      }
    }
  }
  return steps;
}

// What a function's body is run with.
struct Call {
  const Function& function;
  const Node& node;
  int depth;

  const Attribute* FindAttribute(const std::string& name) const {
    for (const std::vector<Attribute>* attributes : {&node.attributes, &function.attribute_defaults}) {
      const auto found = std::ranges::find(*attributes, name, &Attribute::name);
      if (found != attributes->end()) return &*found;
    }
    return nullptr;
  }

  // A node of the body with the caller's attributes, and without the operands that the caller left out.
  Node Bind(const Node& inner) const {
    Node bound = inner;
    bound.attributes.clear();
    for (const Attribute& attribute : inner.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute.value);
      const Attribute* source = reference ? FindAttribute(reference->name) : &attribute;
      if (source) bound.attributes.push_back({attribute.name, source->value});
    }
    const std::vector<Value*>& formals = function.body->inputs;
    for (size_t i = 0; i < formals.size(); ++i) {
      if (!node.input(i)) std::ranges::replace(bound.inputs, formals[i], nullptr);
    }
    return bound;
  }
};

// One run of a graph.
struct Scope {
  const Scope* outer = nullptr;
  const Call* call = nullptr;
  std::unordered_map<const Value*, Datum> values;
};

class Interpreter {
 public:
  Interpreter(const Model& model, const CaptureLookup& captures) : model_(model), captures_(captures) {}

  std::vector<Datum> Run(const Graph& graph, std::span<const Datum> arguments, Scope scope) {
    Require(arguments.size() == graph.inputs.size(), "the graph '", graph.name, "' takes ",
            graph.inputs.size(), " inputs, not ", arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) scope.values[graph.inputs[i]] = arguments[i];
    auto schedule = schedules_.find(&graph);
    if (schedule == schedules_.end()) schedule = schedules_.emplace(&graph, Schedule(graph)).first;
    for (const Step& step : schedule->second) {
      Interruption::Check();
      const Node& node = *step.node;
      const std::vector<Datum> inputs = Read(node.inputs, scope);
      std::vector<Datum> outputs =
          scope.call ? Evaluate(scope.call->Bind(node), inputs, scope) : Evaluate(node, inputs, scope);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (node.outputs[i]) scope.values[node.outputs[i]] = std::move(outputs[i]);
      }
      for (const Value* value : step.last_reads) scope.values.erase(value);
    }
    return Read(graph.outputs(), scope);
  }

  std::vector<Datum> Evaluate(const Node& node, std::span<const Datum> inputs, const Scope& scope) {
    if (const Function* function = model_.FindFunction(node)) return Invoke(*function, node, inputs, scope);
    if (const std::string missing = MissingOperator(node); !missing.empty()) {
      Fail(ErrorKind::kUnsupported, "there is no kernel for ", missing);
    }
    for (const Datum& input : inputs) {
      const ElementType type = input.sequence.empty() ? input.tensor.type() : input.sequence[0].type();
      if (LacksType(node, type))
        Fail(ErrorKind::kUnsupported, "there is no kernel for ", node.op, " on ", NameOf(type));
    }
    try {
      return RunKernel(node, inputs, scope);
    } catch (const Error& error) {
      Fail(error.kind(), node.op, node.name.empty() ? "" : StrCat(" '", node.name, "'"), ": ", error.what());
    }
  }

 private:
  std::vector<Datum> RunKernel(const Node& node, std::span<const Datum> inputs, const Scope& scope) {
    const Operator& entry = *FindOperator(node);
    if (RunsByExpansion(node)) return RunExpansion(node, inputs);
    if (!entry.evaluate) {
      Model scratch;
      const Function body = FunctionBodyOf(node, inputs, scratch);
      return Interpreter(scratch, captures_).Invoke(body, node, inputs, {});
    }
    const SubgraphRunner run_subgraph = [&](const Graph& body, std::span<const Datum> arguments) {
      return Run(body, arguments, {.outer = &scope, .call = scope.call});
    };
    Evaluation evaluation(node, inputs, run_subgraph);
    entry.evaluate(evaluation);
    return std::move(evaluation.outputs());
  }

  static std::vector<Datum> RunExpansion(const Node& node, std::span<const Datum> inputs) {
    std::vector<Datum> results = EvaluateModel(ExpandedNode(node, inputs).model(), {}), outputs;
    auto next = results.begin();
    for (const Value* output : node.outputs) outputs.push_back(output ? std::move(*next++) : Datum());
    return outputs;
  }

  std::vector<Datum> Invoke(const Function& function, const Node& node, std::span<const Datum> inputs,
                            const Scope& scope) {
    const Call call{function, node, scope.call ? scope.call->depth + 1 : 1};
    Require(call.depth <= kMaxCallDepth, "calls of the function ", function.name, " nest too deeply");
    std::vector<Datum> arguments(inputs.begin(), inputs.end());
    arguments.resize(std::max(arguments.size(), function.body->inputs.size()));
    std::vector<Datum> results = Run(*function.body, arguments, {.outer = &scope, .call = &call});
    Require(node.outputs.size() <= results.size() || !node.outputs.back(), "the function ", function.name,
            " has only ", results.size(), " outputs");
    results.resize(node.outputs.size());
    return results;
  }

  Datum Read(const Value& value, const Scope& innermost) const {
    if (value.is_constant()) return value.constant;
    for (const Scope* scope = &innermost; scope; scope = scope->outer) {
      if (const auto found = scope->values.find(&value); found != scope->values.end()) return found->second;
    }
    if (!captures_) Fail(ErrorKind::kUnsupported, "the value of '", value.name, "' is not available");
    return captures_(value);
  }

  std::vector<Datum> Read(const std::vector<Value*>& values, const Scope& scope) const {
    std::vector<Datum> data;
    data.reserve(values.size());
    for (const Value* value : values) data.push_back(value ? Read(*value, scope) : Datum());
    return data;
  }

  const Model& model_;
  const CaptureLookup& captures_;
  std::unordered_map<const Graph*, std::vector<Step>> schedules_;
};

}  // namespace

std::vector<Datum> EvaluateNode(const Model& model, const Node& node, std::span<const Datum> inputs,
                                const CaptureLookup& captures) {
  return Interpreter(model, captures).Evaluate(node, inputs, {});
}

std::vector<Datum> EvaluateModel(const Model& model, std::span<const Datum> inputs) {
  const Graph& graph = model.graph();
  std::vector<Datum> arguments(inputs.begin(), inputs.end());
  for (size_t i = 0; i < std::min(arguments.size(), graph.inputs.size()); ++i) {
    if (!arguments[i]) arguments[i] = graph.inputs[i]->default_value;
  }
  return Interpreter(model, {}).Run(graph, arguments, {});
}

std::string MissingKernel(const Model& model, const Node& node) {
  std::unordered_set<const Graph*> seen;
  return FindMissingKernel(model, node, seen);
}

}  // namespace graphweld
