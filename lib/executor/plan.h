// A model compiled for one set of input shapes: packed weights, an arena and a flat list of steps. To run a
// model at several shapes, use a Session.
//
// Where shapes or branches depend on data, the plan has stages. A later stage is built by the first run that
// reaches it and kept for runs that reach it in the same state.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "kernels/target.h"
#include "ops/reference/datum.h"

namespace graphweld {

// For a kernel's key, the name of the alternative to take. Names that the kernel does not offer are ignored.
using KernelChoices = std::map<std::string, std::string>;

struct PlanOptions {
  int threads = 1;
  kernels::Target target = kernels::BestTarget();
  // 0: no rewrite and no fusion, a kernel per node; only what the shapes make constant is computed ahead.
  // 1 to 3: the passes of this level run on the plan's copy of the model, and steps absorb their neighbours.
  int level = 2;
  KernelChoices choices;
};

// A decision that a kernel left open to tuning.
struct ChoicePoint {
  std::string key;
  std::vector<std::string> alternatives;  // The default comes first.
  size_t taken = 0;
};

// The kernel of a step that the reference evaluates is named by this and the operator.
inline constexpr std::string_view kReferencePrefix = "reference:";
inline bool IsReferenceKernel(std::string_view kernel) { return kernel.starts_with(kReferencePrefix); }

struct StepInfo {
  std::string kernel;        // "conv3x3+add+relu"; "reference:Det" for the fallback.
  std::string name;          // The label of its first node.
  Dims dims;                 // Of its last result.
  std::vector<int> origins;  // Ids of the nodes that it computes, in the model given to the plan.
  double flops = 0;
  int64_t bytes = 0;  // Read and written.
  std::vector<ChoicePoint> choices;

  bool fused() const { return origins.size() > 1; }
};

struct PlanStatistics {
  double compilation_time_ms = 0;
  int64_t original_nodes = 0;
  int64_t optimized_nodes = 0;        // After the rewrites at fixed shapes.
  int64_t fusions_applied = 0;        // Steps that stand for several nodes.
  int64_t dead_nodes_eliminated = 0;  // Nodes that are unused, or constant at these shapes.
  int64_t execution_steps = 0;
  int64_t reference_steps = 0;
  int64_t stages = 0;
  int64_t arena_bytes = 0;
  int64_t live_bytes = 0;    // The most that is live during one step: no arena can be smaller.
  int64_t weight_bytes = 0;  // Packed, or read in place.
  double flops = 0;

  int64_t estimated_memory_bytes() const { return arena_bytes + weight_bytes; }
};

struct PlanBasis;
struct Runtime;

class Plan {
 public:
  // `inputs` has an entry for each input of the main graph; an empty one fixes the input at its default. Only
  // their types and shapes are kept. The plan does not refer to `model` afterwards. Throws kInput when the
  // inputs do not fit or a node cannot run, and kUnsupported, naming the operator, when one has no kernel.
  Plan(const Model& model, std::span<const Datum> inputs, PlanOptions options = {});
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  // Whether the inputs have the planned types and shapes.
  bool Accepts(std::span<const Datum> inputs) const;

  // Runs on inputs of the planned shapes and leaves the outputs in the arena. Allocates nothing, unless it
  // builds a stage, or has a step of runtime/datum_step.h. `step_ms` receives the time of each of steps().
  void Execute(std::span<const Datum> inputs, std::vector<double>* step_ms = nullptr);
  // Executes, and returns copies of the outputs.
  std::vector<Datum> Run(std::span<const Datum> inputs);

  // These cover the stages of the last run; before any run, the first stage. The steps of a loop's body
  // follow the loop's own, once it has run.
  std::vector<StepInfo> steps() const;
  PlanStatistics statistics() const;
  const PlanOptions& options() const;

 private:
  friend class InnerSteps;
  friend class Session;
  // With `on_caches`, the plan reads the runtime's caches in place of their inputs, and leaves empty the
  // outputs that it appends to them.
  Plan(std::shared_ptr<Runtime> runtime, std::shared_ptr<PlanBasis> basis, std::span<const Datum> inputs,
       bool on_caches);
  // The constants and packed weights that would be freed with the plan.
  int64_t UnsharedBytes() const;
  // Tells apart the lists of steps that different branches give, for less than steps() costs.
  uint64_t KernelsHash() const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace graphweld
