// Runs a model in pieces, so that the operands and results of chosen nodes can be seen and changed, in
// subgraphs too. Only live values are held, and a run can go on from the middle of another.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "executor/session.h"
#include "precision/structure/kept_nodes.h"
#include "verify/inputs.h"

namespace graphweld::precision {

// The nodes that compute `outputs`, as a session of their own.
class Piece {
 public:
  // What `is_cut`, or what nothing computes, is an input. The session runs on the threads and arena of
  // `host`.
  Piece(const Model& model, std::span<const Value* const> outputs,
        const std::function<bool(const Value&)>& is_cut, const Session& host);

  const std::vector<const Value*>& inputs() const { return inputs_; }
  std::vector<Datum> Run(std::span<const Datum> inputs) { return session_->Run(inputs); }

 private:
  std::vector<const Value*> inputs_;
  std::optional<Session> session_;
};

// Stands in for each watched node. Operands are by position, and one that is computed from constants is
// empty. There is a result for each output that the node has. `compute` is the node itself.
using Compute = std::function<std::vector<Datum>(std::span<const Datum> operands)>;
using Interceptor =
    std::function<std::vector<Datum>(const Node&, std::vector<Datum> operands, const Compute& compute)>;

class SteppedRun {
 public:
  // How far a run has come. Copies share their tensors.
  struct State {
    size_t next = 0;
    std::unordered_map<const Value*, Datum> values;
  };

  // The model must not change while this lives. Watched nodes have no subgraphs.
  SteppedRun(const Model& model, const NodeIds& watched, PlanOptions options);

  State Start(const Inputs& inputs) const;
  // Runs up to the first step that holds one of `nodes`, or a subgraph with one.
  void RunUpTo(std::span<Node* const> nodes, State& state);
  std::vector<Datum> Finish(State state, const Interceptor& intercept = {});
  std::vector<Datum> Run(const Inputs& inputs, const Interceptor& intercept = {}) {
    return Finish(Start(inputs), intercept);
  }

  const Session& host() const { return host_; }

 private:
  struct Step {
    const Node* node = nullptr;  // Watched, or with watched nodes in its subgraphs; null for any other nodes.
    std::vector<const Value*> outputs;
    std::optional<Piece> piece;  // For all but control flow.
    std::vector<const Value*> last_reads;
  };

  std::deque<Step> Divide(const Graph& graph, const NodeIds& watched, const NodeIds& holders);
  bool IsFixed(const Value& value) const { return value.is_constant() || fixed_.contains(value.id); }
  void RunStep(Step& step, State& state, const Interceptor& intercept);
  std::vector<Datum> RunControlFlow(const Node& node, State& state, const Interceptor& intercept);

  const Model& model_;
  Session host_;
  std::set<int> fixed_;  // The ids of values that only constants lead to. Each piece computes those it needs.
  std::map<const Graph*, std::deque<Step>> steps_;
  std::unordered_map<const Node*, size_t> positions_;  // Of each node's step in its own graph.
};

}  // namespace graphweld::precision
