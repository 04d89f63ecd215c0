#include "executor/lower/schedule_builder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "executor/lower/movement/copy.h"
#include "executor/lower/placement.h"
#include "executor/lower/selection/unsized.h"
#include "executor/nested/nested_kernels.h"
#include "executor/prepare/specialization.h"
#include "executor/prepare/stored_weights.h"
#include "executor/runtime/datum_step.h"
#include "ops/blocked/gather_block_quantized.h"
#include "ops/blocked/matmul_nbits.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The bytes that a step moves to go through a view once.
int64_t DistinctBytes(const View& view) {
  int64_t bytes = SizeOf(view.type);
  for (int axis = 0; axis < view.rank(); ++axis) bytes *= view.strides[axis] == 0 ? 1 : view.dims[axis];
  return bytes;
}

bool IsEmpty(const Value* value) { return value->type.StaticSize() == 0; }

// Resize's unused parameters are empty tensors by convention, a cache starts empty, and a mask may select
// nothing to scatter.
bool MayBeEmpty(const Node& node, size_t input) {
  if (node.Is("Resize")) return input > 0 && node.inputs[input]->is_constant();
  if (node.Is("ScatterND") || node.Is("ScatterElements")) return input > 0;
  return node.Is("Concat") || (node.Is("Attention") && (input == 4 || input == 5));
}

// Whether families are asked about the node.
bool SuitsFamilies(const Node& node) {
  const auto suits = [](const Value* value) { return !value || (IsPlannable(*value) && !IsEmpty(value)); };
  // Their families see to the weights, which may be of under a byte.
  if (IsMatMulNBits(node)) return suits(node.input(0)) && suits(node.output());
  if (IsGatherBlockQuantized(node)) return suits(node.input(1)) && suits(node.output());
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!suits(node.inputs[i]) && !(IsPlannable(*node.inputs[i]) && MayBeEmpty(node, i))) return false;
  }
  return node.is_standard() && std::ranges::all_of(node.outputs, suits);
}

class ScheduleBuilder final : public Lowering {
 public:
  ScheduleBuilder(Model& model, const Runtime& runtime, int source_nodes, const StageMemory& memory,
                  StepSchedule& schedule)
      : model_(model),
        options_(runtime.options),
        is_nested_(runtime.role != SessionRole::kModel),
        nested_(model, runtime, memory.weights, schedule.nested),
        source_nodes_(source_nodes),
        memory_(memory),
        schedule_(schedule),
        placement_(schedule.buffers, [this](const Node& node) { return CanAbsorb(node); }),
        views_(model.value_count()),
        slots_(model.value_count()),
        states_(model.node_count(), State::kElsewhere) {}

  void Run(const Partition& partition) {
    for (const Value* sparse : model_.graph().opaque_values) {
      if (sparse->IsGraphOutput())
        Fail(ErrorKind::kUnsupported, "the sparse tensor '", sparse->name, "' cannot be made dense");
    }
    for (const Value* input : model_.graph().inputs) AddInput(*input);
    if (memory_.caches) PlaceCaches(partition);
    for (const Node* node : partition.now) {
      states_[node->id] = SuitsFamilies(*node) ? State::kOpen : State::kForReference;
      if (node->output() && StoredFormOf(*node->output())) states_[node->id] = State::kStoredWeights;
    }
    auto region = partition.regions.begin();
    for (size_t next = 0;; ++next) {
      for (; region != partition.regions.end() && region->position == next; ++region) LowerRegion(*region);
      if (next == partition.now.size()) break;
      const Node* node = partition.now[next];
      if (states_[node->id] == State::kDone || states_[node->id] == State::kStoredWeights) continue;
      LowerNode(*node);
      if (!partition.has_later) DropSpentConstants();
    }
    std::vector<std::pair<Slot*, View>> exported;
    for (size_t i = 0; i < partition.results.size(); ++i) {
      const Value& result = *partition.results[i];
      schedule_.results.push_back(!partition.has_later && GrowsInPlace(result, i) ? NewSlot()
                                                                                  : Export(result, exported));
    }
    if (is_nested_ && !partition.has_later) WriteIntoNewTensors(exported);
    for (const auto& [slot, view] : exported) view.buffer->last_step = StepCount();
    AllocateArena();
    for (const auto& [slot, view] : exported) slot->own = Borrowed(view);
  }

  kernels::Target target() const override { return options_.target; }
  int threads() const override { return options_.threads; }
  int level() const override { return options_.level; }
  bool fusing() const override { return options_.level > 0; }
  bool CanAbsorb(const Node& node) const override { return fusing() && states_[node.id] == State::kOpen; }
  bool IsReady(const Value& value) const override {
    return value.is_constant() || !views_[value.id].empty() || StoredFormOf(value);
  }

  View Peek(const Value& value) const override {
    if (!views_[value.id].empty()) return views_[value.id].front();
    Ensure(IsReady(value), "the value ", value.name, " is read before it is written");
    const Dims dims = DimsOf(value);
    return {nullptr, value.type.element, dims, StridesFor(dims, RowMajor(value.type.rank()))};
  }

  void Absorb(const Node& node) override {
    if (states_[node.id] == State::kDone && std::ranges::count(group_.nodes, &node)) return;
    Ensure(states_[node.id] == State::kOpen, "the node ", node.Label(), " cannot be absorbed");
    states_[node.id] = State::kDone;
    group_.nodes.push_back(&node);
  }

  View Read(const Value& value) override { return Use(Layouts(value).front()); }
  View Read(const Value& value, const AxisOrder& order) override {
    return ReadIf(value, order, [&](const View& view) { return view.IsDense(order); });
  }
  View ReadConstant(Tensor tensor) override { return Use(ViewOf(std::move(tensor))); }
  View ReadRows(const Value& value, const AxisOrder& order) override {
    return ReadIf(value, order, [&](const View& view) { return view.RowStride(order).has_value(); });
  }

  View Write(const Value& value, const AxisOrder& order) override { return Write(value, order, Gaps::kNone); }
  View WriteRows(const Value& value, const AxisOrder& order) override {
    return Write(value, order, Gaps::kBetweenRows);
  }
  View WriteStrided(const Value& value, const AxisOrder& order) override {
    return Write(value, order, Gaps::kAnywhere);
  }
  void Alias(const Value& value, View view) override {
    Ensure(value.type.shape &&
               std::ranges::equal(view.dims, *value.type.shape, std::equal_to(), {}, &Expr::constant) &&
               view.type == value.type.element,
           "a wrong view for ", value.name);
    group_.dims = view.dims;
    views_[value.id].clear();
    views_[value.id].push_back(std::move(view));
  }

  View Temporary(Dims dims, ElementType type, AxisOrder order) override {
    if (order.empty()) order = RowMajor(static_cast<int>(dims.size()));
    return Use(placement_.NewView(type, std::move(dims), order));
  }
  Scratch ScratchPerWorker(int64_t bytes) override {
    const int64_t stride = RoundUp(bytes, kCacheLine);
    Buffer* buffer = placement_.NewView(ElementType::kUint8, {threads(), stride}, RowMajor(2)).buffer;
    group_.buffers.push_back(buffer);
    return {buffer, stride};
  }
  const std::byte* PackWeights(std::span<const Tensor> sources, const std::string& layout, int64_t bytes,
                               const std::function<void(std::byte*)>& pack) override {
    group_.bytes += bytes;
    return Pack(sources, layout, bytes, pack);
  }
  float* AllocateWeights(int64_t floats) override {
    const int64_t bytes = CheckedMultiply(floats, sizeof(float));
    group_.bytes += bytes;
    schedule_.packed_bytes += bytes;
    return reinterpret_cast<float*>(schedule_.packed_weights.Allocate(bytes));
  }

  size_t Choose(const std::string& key, const std::vector<std::string>& alternatives) override {
    size_t taken = 0;
    if (const auto choice = options_.choices.find(key); choice != options_.choices.end()) {
      const auto found = std::ranges::find(alternatives, choice->second);
      if (found != alternatives.end()) taken = found - alternatives.begin();
    }
    if (alternatives.size() > 1) group_.choices.push_back({key, alternatives, taken});
    return taken;
  }

  void Emit(std::string kernel, StepBody body) override {
    group_.kernels.push_back(StepCount());
    schedule_.steps.push_back({{.kernel = std::move(kernel)}, std::move(body)});
  }
  void EmitCopy(const View& from, const View& to) override {
    if (to.size() == 0) return;
    const StridedCopier copier(from, to, target());
    schedule_.steps.push_back({{.kernel = copier.name(), .dims = to.dims, .bytes = 2 * DistinctBytes(to)},
                               [copier](ThreadPool& pool) { copier.Run(pool); }});
  }

 private:
  enum class State : uint8_t { kElsewhere, kStoredWeights, kForReference, kOpen, kDone, kDoneByReference };

  // The steps that one family emits for one node, and what it has asked for on their behalf.
  struct StepGroup {
    // The lists keep their memory from node to node.
    void Begin(int step) {
      first_step = step;
      bytes = 0;
      nodes.clear(), buffers.clear(), kernels.clear(), choices.clear(), dims.clear();
    }

    int first_step = 0;
    std::vector<const Node*> nodes;
    std::vector<Buffer*> buffers;
    std::vector<int> kernels;  // Its steps other than copies.
    std::vector<ChoicePoint> choices;
    int64_t bytes = 0;
    Dims dims;
  };

  int StepCount() const { return static_cast<int>(schedule_.steps.size()); }
  Slot* NewSlot() { return &schedule_.slots.emplace_back(); }

  View Use(View view) {
    group_.buffers.push_back(view.buffer);
    group_.bytes += DistinctBytes(view);
    return view;
  }

  std::byte* Pack(std::span<const Tensor> sources, const std::string& layout, int64_t bytes,
                  const std::function<void(std::byte*)>& pack) {
    schedule_.packed_bytes += bytes;
    if (WeightCache* cache = memory_.weights ? memory_.weights->OwnerOf(sources) : nullptr) {
      return cache->FindOrPack(sources, layout, bytes, pack);
    }
    std::byte* packed = schedule_.packed_weights.Allocate(bytes);
    pack(packed);
    return packed;
  }

  View ViewOf(Tensor constant) {
    const Tensor& kept = schedule_.weights_in_place.emplace_back(std::move(constant));
    return OutsideView(kept.type(), kept.dims(), AlignedBytes(kept), RowMajor(kept.rank()));
  }

  View OutsideView(ElementType type, const Dims& dims, std::byte* base, const AxisOrder& order) {
    View view = placement_.NewView(type, dims, order);
    view.buffer->in_arena = false;
    view.buffer->base = base;
    return view;
  }

  void AddInput(const Value& input) {
    StepSchedule::Input& entry =
        schedule_.inputs.emplace_back(StepSchedule::Input{slots_[input.id] = NewSlot()});
    if (!IsPlannable(input) || input.uses.empty()) return;
    views_[input.id] = {OutsideView(input.type.element, DimsOf(input), nullptr, RowMajor(input.type.rank()))};
    entry.buffer = views_[input.id].front().buffer;
  }

  // Each cache is read where it lies. The output that it grows into is promised the same place, so the step
  // that appends finds the past already there.
  void PlaceCaches(const Partition& partition) {
    const std::vector<CacheLink> links = FindCacheLinks(model_);
    for (GrowingCache& cache : *memory_.caches) {
      const CacheLink& link = cache.link();
      const Value &past = *model_.graph().inputs[link.input],
                  &present = *model_.graph().outputs()[link.output];
      if (IsEmpty(&past) || !IsPlannable(past)) continue;  // A region takes care of an open length.
      const bool grows = !partition.has_later && IsPlannable(present) && std::ranges::count(links, link) > 0;
      const int64_t capacity = GrowingCache::CapacityFor(DimsOf(grows ? present : past)[link.axis]);
      schedule_.caches.push_back({&cache, capacity});
      schedule_.inputs[link.input].buffer = nullptr;
      slots_[past.id] = nullptr;
      views_[past.id] = {cache.ViewOf(past.type.element, DimsOf(past), capacity)};
      if (grows) placement_.Promise(present, cache.ViewOf(past.type.element, DimsOf(present), capacity));
    }
  }

  // Whether the steps have left this output of the graph in its cache, which the schedule is then told.
  bool GrowsInPlace(const Value& value, size_t output) {
    for (StepSchedule::Cache& each : schedule_.caches) {
      if (each.cache->link().output != output || views_[value.id].empty()) continue;
      const View& view = views_[value.id].front();
      if (!view.HasPlaceOf(each.cache->ViewOf(view.type, view.dims, each.capacity))) return false;
      each.grown_length = view.dims[each.cache->link().axis];
      return true;
    }
    return false;
  }

  // The ways in which a value lies: as it was written, and its copies.
  std::vector<View>& Layouts(const Value& value) {
    std::vector<View>& layouts = views_[value.id];
    if (layouts.empty()) {
      Ensure(IsReady(value), "the value ", value.name, " is read before it is written");
      // Stored weights get here only if the product that was to read them is left to a slower family.
      layouts = {ViewOf(Materialized(model_, value))};
    }
    return layouts;
  }

  View ReadIf(const Value& value, const AxisOrder& order, const std::function<bool(const View&)>& suits) {
    std::vector<View>& layouts = Layouts(value);
    if (const auto found = std::ranges::find_if(layouts, suits); found != layouts.end()) return Use(*found);
    View copy;
    if (value.is_constant()) {
      copy = OutsideView(value.type.element, DimsOf(value), nullptr, order);
      const auto rearrange = [&](std::byte* to) {
        copy.buffer->base = to;
        ThreadPool this_thread(1);
        StridedCopier(layouts.front(), copy, target()).Run(this_thread);
      };
      copy.buffer->base =
          Pack({&value.constant, 1}, StrCat("copy ", ListText(copy.dims), ListText(copy.strides)),
               copy.buffer->bytes, rearrange);
    } else {
      copy = placement_.NewView(value.type.element, DimsOf(value), order);
      Keep(*layouts.front().buffer, StepCount(), StepCount());
      EmitCopy(layouts.front(), copy);
    }
    layouts.push_back(copy);
    return Use(copy);
  }

  View Write(const Value& value, const AxisOrder& order, Gaps gaps) {
    View view = Use(placement_.Place(value, order, gaps));
    Alias(value, view);
    return view;
  }

  static void Keep(Buffer& buffer, int first_step, int last_step) {
    if (buffer.first_step < 0 || first_step < buffer.first_step) buffer.first_step = first_step;
    buffer.last_step = std::max(buffer.last_step, last_step);
  }

  void LowerNode(const Node& node) {
    const bool offered = states_[node.id] == State::kOpen;
    states_[node.id] = State::kDone;
    group_.Begin(StepCount());
    group_.nodes.push_back(&node);
    if (!offered || std::ranges::none_of(AllFamilies(), [&](Family family) { return family(*this, node); })) {
      LowerOnDatums(node);
    }
    EndGroup(node.Label());
  }

  // Weights that the passes made would otherwise stay in memory beside their packed copies.
  void DropSpentConstants() {
    constexpr size_t kMostUses = 16;  // Keeps this linear. What is shared so widely is small.
    const auto is_done = [&](const auto& use) { return states_[use.node->id] == State::kDone; };
    for (const Node* node : group_.nodes) {
      for (Value* input : node->inputs) {
        if (input && input->uses.size() <= kMostUses && std::ranges::all_of(input->uses, is_done))
          input->constant = {};
      }
    }
  }

  void LowerOnDatums(const Node& node) {
    states_[node.id] = State::kDoneByReference;
    if (const std::string missing = MissingKernel(model_, node); !missing.empty()) {
      Fail(ErrorKind::kUnsupported, "node ", node.Label(), ": no kernel for ", missing);
    }
    if (std::ranges::all_of(node.outputs,
                            [](const Value* out) { return out && IsPlannable(*out) && IsEmpty(out); })) {
      for (const Value* output : node.outputs) WriteDense(*output);
      return;
    }
    DatumKernel kernel = nested_.ForSubgraphs(node);
    if (!kernel) kernel = UnsizedKernel(node, target());
    if (!kernel) kernel = ReferenceKernel(model_, node);
    EmitOnDatums(kernel, OperandsOf(node), node.outputs);
  }

  void LowerRegion(const OpenRegion& region) {
    group_.Begin(StepCount());
    group_.nodes = region.nodes;
    EmitOnDatums(nested_.ForRegion(region, memory_.caches), region.inputs, region.results);
    EndGroup(region.nodes.back()->Label());
  }

  void EmitOnDatums(const DatumKernel& kernel, std::span<const Value* const> inputs,
                    std::span<const Value* const> outputs) {
    std::vector<Place> operands;
    for (const Value* value : inputs) {
      Place& place = operands.emplace_back(Place{value});
      if (value->is_constant()) continue;
      if (IsPlannable(*value)) {
        place.view = ReadDense(*value);
      } else {
        place.slot = slots_[value->id];
      }
    }
    std::vector<Place> results;
    for (const Value* value : outputs) {
      Place& place = results.emplace_back(Place{value});
      if (!value || value->uses.empty()) continue;
      if (IsPlannable(*value)) {
        place.view = WriteDense(*value);
      } else {
        place.slot = slots_[value->id] = NewSlot();
        place.slot->is_handed_over = kernel.makes_copies && value->output_uses == 1;
      }
    }
    Emit(kernel.name, DatumStep(kernel, std::move(operands), std::move(results)));
    schedule_.steps.back().inner = kernel.inner;
  }

  // Extends the lifetimes of the group's buffers and describes its steps, which share its cost evenly.
  void EndGroup(const std::string& name) {
    if (StepCount() == group_.first_step) return;
    for (Buffer* buffer : group_.buffers) Keep(*buffer, group_.first_step, StepCount() - 1);
    std::vector<int> origins;
    double flops = 0;
    for (const Node* node : group_.nodes) {
      std::ranges::copy(SourcesOf(model_, *node, source_nodes_), std::back_inserter(origins));
      flops += CountFlops(*node).value_or(0);
    }
    for (int step = group_.first_step; step < StepCount(); ++step) {
      StepInfo& info = schedule_.steps[step].info;
      info.name = name;
      info.choices = group_.choices;
      if (!origins.empty()) info.origins = {origins.front()};
    }
    for (int step : group_.kernels) {
      StepInfo& info = schedule_.steps[step].info;
      info.dims = group_.dims;
      info.origins = origins;
      if (schedule_.steps[step].inner) continue;  // Its inner steps have the cost.
      info.flops = flops / static_cast<double>(group_.kernels.size());
      info.bytes = group_.bytes / std::ssize(group_.kernels);
    }
  }

  // The slot in which a result will be found. Views are listed, to be given to their slots once they have
  // memory.
  Slot* Export(const Value& value, std::vector<std::pair<Slot*, View>>& exported) {
    if (slots_[value.id]) return slots_[value.id];
    Slot* slot = slots_[value.id] = NewSlot();
    if (value.is_constant()) {
      slot->own = value.constant;
      return slot;
    }
    group_.Begin(StepCount());
    const auto suits = [](const View& view) { return view.IsDense() && view.buffer->in_arena; };
    exported.emplace_back(slot, ReadIf(value, RowMajor(value.type.rank()), suits));
    EndGroup(value.name);
    return slot;
  }

  // A nested plan's results are always taken out of it, so those that fill a buffer alone are spared the
  // copy.
  void WriteIntoNewTensors(std::vector<std::pair<Slot*, View>>& exported) {
    std::map<const Buffer*, int> readers;
    std::map<const Slot*, int> listings;
    for (const auto& [slot, view] : exported) ++readers[view.buffer];
    for (const Slot* slot : schedule_.results) ++listings[slot];
    std::erase_if(exported, [&](const std::pair<Slot*, View>& result) {
      const auto& [slot, view] = result;
      const bool fills = view.offset == 0 && view.buffer->bytes == ByteSizeOf(view.type, view.dims);
      if (!fills || readers[view.buffer] > 1 || listings[slot] > 1) return false;
      view.buffer->in_arena = false;
      slot->is_handed_over = true;
      schedule_.new_tensors.push_back({slot, view});
      return true;
    });
  }

  void AllocateArena() {
    std::vector<Buffer*> used;
    for (Buffer& buffer : schedule_.buffers) {
      if (buffer.in_arena && buffer.first_step >= 0) used.push_back(&buffer);
    }
    schedule_.arena_size = PlanArena(used);
    schedule_.arena = memory_.arena.Reserve(schedule_.arena_size.bytes);
    for (Buffer* buffer : used) buffer->base = schedule_.arena.get() + buffer->arena_offset;
  }

  Model& model_;
  const PlanOptions& options_;
  bool is_nested_;
  NestedKernels nested_;
  int source_nodes_;
  StageMemory memory_;
  StepSchedule& schedule_;
  Placement placement_;
  std::vector<std::vector<View>> views_;  // By value id.
  std::vector<Slot*> slots_;              // By value id.
  std::vector<State> states_;             // By node id.
  StepGroup group_;
};

}  // namespace

std::unique_ptr<StepSchedule> BuildSchedule(Model& model, const Partition& partition, const Runtime& runtime,
                                            int source_nodes, const StageMemory& memory) {
  auto schedule = std::make_unique<StepSchedule>();
  ScheduleBuilder(model, runtime, source_nodes, memory, *schedule).Run(partition);
  return schedule;
}

}  // namespace graphweld
