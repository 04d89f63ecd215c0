// How nodes become steps.
//
// The nodes of a graph whose shapes are all static are offered, producers first, to each family of
// executor/lower/families.cc in turn. A family that takes a node may absorb later ones, asks for its operands
// in the layouts that it wants, chooses those of its results, and emits steps:
//
//   bool LowerSoftmax(Lowering& lowering, const Node& node) {
//     if (!node.Is("Softmax") || !IsFloat32(node.input(0))) return false;
//     View in = lowering.ReadDense(*node.input(0));
//     View out = lowering.WriteDense(*node.output());
//     lowering.Emit("softmax", [=](ThreadPool& pool) { ... in.data(), out.data() ... });
//     return true;
//   }
//
// A family declines before it has called anything that is not const. What no family takes is evaluated by the
// reference. Nodes with an empty operand or result are never offered.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "executor/memory/view.h"
#include "executor/runtime/thread_pool.h"
#include "graph/graph.h"
#include "kernels/target.h"

namespace graphweld {

// One step's work. It allocates nothing, and its results do not depend on the number of threads.
using StepBody = std::function<void(ThreadPool&)>;

inline bool IsFloat32(const Value* value) { return value && value->type.element == ElementType::kFloat32; }
inline Dims DimsOf(const Value& value) { return value.type.StaticDims().value(); }

class Lowering {
 public:
  virtual ~Lowering() = default;

  virtual kernels::Target target() const = 0;
  virtual int threads() const = 0;
  virtual int level() const = 0;    // See PlanOptions.
  virtual bool fusing() const = 0;  // False: each node gets a kernel of its own.

  // The one node that reads `value`, if fusions are on, `value` is no output, and that node is still to be
  // lowered and may be absorbed.
  const Node* SoleReader(const Value& value) const {
    const Node* reader = value.SoleUser();
    return reader && CanAbsorb(*reader) ? reader : nullptr;
  }
  virtual bool CanAbsorb(const Node& node) const = 0;
  // Whether a step emitted now may read it: a constant, an input, or the result of an earlier step. The other
  // operands of an absorbed node must be ready; if one is not, its producer gets the chance to absorb.
  virtual bool IsReady(const Value& value) const = 0;
  // How a ready value lies, to choose a path by. Its memory is not kept for the step.
  virtual View Peek(const Value& value) const = 0;

  // Takes a later node as well. Each of its results that another node reads must be written.
  virtual void Absorb(const Node& node) = 0;

  // Every view and scratch below stays valid through all the steps that the family emits for this node, and
  // nothing written overlaps anything read. A value that lies otherwise than asked is copied first, once for
  // all its readers; a constant is copied now.
  virtual View Read(const Value& value) = 0;  // As it lies.
  virtual View Read(const Value& value, const AxisOrder& order) = 0;
  View ReadDense(const Value& value) { return Read(value, RowMajor(value.type.rank())); }
  virtual View ReadConstant(Tensor tensor) = 0;  // One that the family has computed; row-major.
  // Like Read, but there may be gaps between rows: see View::RowStride.
  virtual View ReadRows(const Value& value, const AxisOrder& order) = 0;

  virtual View Write(const Value& value, const AxisOrder& order) = 0;
  View WriteDense(const Value& value) { return Write(value, RowMajor(value.type.rank())); }
  // Like Write, but there may be gaps between rows, so that the result can go straight into its Concat.
  virtual View WriteRows(const Value& value, const AxisOrder& order) = 0;
  // Likewise with any strides at all; `order` is only a wish.
  virtual View WriteStrided(const Value& value, const AxisOrder& order) = 0;
  // Declares that `value` lies in `view`, which is made from a view that was read or a temporary.
  virtual void Alias(const Value& value, View view) = 0;

  // Memory that all workers share, dense in `order` (by default row-major).
  virtual View Temporary(Dims dims, ElementType type = ElementType::kFloat32, AxisOrder order = {}) = 0;
  virtual Scratch ScratchPerWorker(int64_t bytes) = 0;
  // The constants `sources`, as `pack` writes them into `bytes` of zeroed memory aligned to 64 bytes.
  // `layout` names everything else that the result depends on. If another plan of the session has asked for
  // the same, its memory is shared and `pack` is not called. Empty tensors among the sources are ignored.
  virtual const std::byte* PackWeights(std::span<const Tensor> sources, const std::string& layout,
                                       int64_t bytes, const std::function<void(std::byte*)>& pack) = 0;
  // Zeroed memory of the plan's own, aligned to 64 bytes, that keeps its contents from run to run.
  virtual float* AllocateWeights(int64_t floats) = 0;

  // Which of several ways to compute the same result to take: the first, unless tuning found a better one.
  // `key` names the kernel and all the sizes that matter, such as "conv 3x3 s1 1x56x56 64->64".
  virtual size_t Choose(const std::string& key, const std::vector<std::string>& alternatives) = 0;

  // Appends a step. `kernel` is a short name for reports, such as "conv3x3+add+relu". FLOPs are counted from
  // the nodes, and bytes from the views and weights.
  virtual void Emit(std::string kernel, StepBody body) = 0;
  // Appends a step that copies between two views of one type and the same dimensions.
  virtual void EmitCopy(const View& from, const View& to) = 0;
};

// Returns whether it took the node.
using Family = bool (*)(Lowering&, const Node&);
std::span<const Family> AllFamilies();  // In the order in which they are asked.

}  // namespace graphweld
