// A flat list of steps, and the memory in which they work.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "executor/lower/lowering.h"
#include "executor/memory/arena.h"
#include "executor/memory/pages.h"
#include "executor/plan.h"
#include "executor/runtime/growing_cache.h"
#include "executor/runtime/inner_steps.h"

namespace graphweld {

class NestedSession;

struct Step {
  StepInfo info;
  StepBody body;
  std::shared_ptr<InnerSteps> inner;  // If it runs plans of its own.
};

// A value as a whole Datum: an input, a result, or one that cannot lie in the arena.
struct Slot {
  Slot() = default;
  Slot(const Slot&) = delete;

  Datum own;
  const Datum* datum = &own;
  bool is_handed_over = false;  // Each run makes `own` anew, so the caller may take it without a copy.
};

// Steps point into it, so it never moves.
struct StepSchedule {
  struct Input {
    Slot* slot = nullptr;
    Buffer* buffer = nullptr;  // Null if the input is not plannable.
  };

  // A cache that the steps read where it lies.
  struct Cache {
    GrowingCache* cache = nullptr;
    int64_t capacity = 0;  // That the steps' strides assume.
    // After a run that appends in place. Otherwise -1, and the output is a result.
    int64_t grown_length = -1;
  };

  // A result that the steps write into a new tensor, and not into the arena.
  struct NewTensor {
    Slot* slot = nullptr;
    View view;
  };

  // `step_ms`, if given, is extended by the time of each step and of its inner steps.
  void Run(std::span<const Datum* const> arguments, ThreadPool& pool, std::vector<double>* step_ms);

  std::vector<Step> steps;
  std::vector<Input> inputs;
  std::vector<Cache> caches;
  std::vector<NewTensor> new_tensors;
  std::vector<Slot*> results;  // Valid until the next run.
  std::vector<std::shared_ptr<NestedSession>> nested;

  std::deque<Buffer> buffers;
  std::deque<Slot> slots;
  std::shared_ptr<std::byte> arena;
  ArenaSize arena_size;
  WeightPool packed_weights;  // Those that no WeightCache holds.
  int64_t packed_bytes = 0;   // All that the steps read, shared or not.
  std::vector<Tensor> weights_in_place;
};

// The elements of a plain tensor, aligned for their type.
std::byte* AlignedBytes(const Tensor& tensor);
// A tensor over the bytes of a row-major view, which must outlive it.
Tensor Borrowed(const View& view);
// A copy that does not depend on borrowed bytes.
Datum Owned(const Datum& datum);

}  // namespace graphweld
