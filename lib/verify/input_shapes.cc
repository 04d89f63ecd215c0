// Finds sizes for the dimensions that a model leaves open. It starts from sizes that suit each dimension's
// place, and solves the graph's equations from there. While shape inference still refuses the sizes, as it
// does an image that a constant Reshape does not fit, it takes the first change that lets inference get
// further.
#include <algorithm>
#include <array>
#include <functional>
#include <iterator>
#include <set>
#include <utility>

#include "graph/saved_types.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/schema/op.h"
#include "support/error.h"
#include "verify/inputs.h"
#include "verify/shape_solver.h"

namespace graphweld {
namespace {

constexpr int64_t kMaxInferredNodes = 400'000;  // Bounds one search to a few seconds.
constexpr int kMaxTrials = 400;
constexpr int64_t kLadder[] = {2, 3, 4, 8, 16, 32, 48, 64, 128, 224, 256, 384, 512, 640, 1024, 16000};
constexpr int kGuessedRanks[] = {2, 4, 3, 1};

enum class Role { kBatch, kLength, kImageSide, kVolumeSide };
using Sizes = std::vector<int64_t>;  // One for each variable.

struct Variable {
  Role role;
  int64_t lowest;
  Expr dim;
};

// A dimension is a size, or else the index of a variable.
struct Slot {
  int64_t size = 0;
  int variable = -1;
};

struct Fault {
  int64_t unreached = 0;  // Nodes from the one that cannot run onwards.
  std::set<int64_t> sizes_nearby;
};

const Dims* GivenDims(const InputRequest& request, const Value& input, size_t index) {
  if (index < request.data.size() && request.data[index].tensor) return &request.data[index].tensor.dims();
  const auto given = request.shapes.find(input.name);
  return given == request.shapes.end() ? nullptr : &given->second;
}

Role RoleOf(const Shape& shape, size_t axis) {
  if (axis == 0) return shape.size() > 1 ? Role::kBatch : Role::kLength;
  // A recurrent state: [layers, batch, features].
  if (axis == 1 && shape.size() == 3 && shape[0].constant() > 1 && shape[2].is_constant())
    return Role::kBatch;
  const auto open =
      std::count_if(shape.begin() + 1, shape.end(), [](auto& dim) { return !dim.is_constant(); });
  if (open < 2 || shape.size() < 4) return Role::kLength;
  return shape.size() == 4 ? Role::kImageSide : Role::kVolumeSide;
}

// Inference accepts these, but no runtime does: a window larger than its image, a state for
// another batch, positions past their table.
void RequireRunnable(const Node& node) {
  if (node.op.ends_with("Pool") || node.op.starts_with("Conv")) {
    const std::optional<int64_t> size = node.output() ? node.output()->type.StaticSize() : std::nullopt;
    Require(size.value_or(1) > 0, "an empty image");
  }
  if (node.Is("LSTM") || node.Is("GRU") || node.Is("RNN")) {
    // Both have the batch on one axis: the first or the second, by the layout.
    const int axis = 1 - static_cast<int>(Op(node).FindInt("layout").value_or(0));
    const Value* state = node.input(5);
    if (state && state->type.shape && node.input(0)->type.shape) {
      Require(!Contradicts(Type::OfTensor({}, Shape{state->type.dim(axis)}),
                           Type::OfTensor({}, Shape{node.input(0)->type.dim(axis)})),
              "a state for another batch");
    }
  }
  if (!node.Is("Gather") || !node.input(0)->type.shape) return;
  const Value* indices = node.input(1);
  while (indices->ProducedBy("Unsqueeze") || indices->ProducedBy("Reshape") ||
         indices->ProducedBy("Expand")) {
    indices = indices->producer->input(0);
  }
  const std::optional<int64_t> rows = node.input(0)->type.dim(Op(node).Int("axis")).constant();
  if (rows && indices->ProducedBy("Range"))
    Require(indices->type.StaticSize().value_or(0) <= *rows, "too long");
}

class ShapeSearch {
 public:
  ShapeSearch(const Model& model, const InputRequest& request, int guessed_rank) : model_(model) {
    const std::vector<Value*>& inputs = model.graph().inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const Dims* given = GivenDims(request, *inputs[i], i)) Bind(*inputs[i], *given);
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!GivenDims(request, *inputs[i], i) && !inputs[i]->default_value) Open(*inputs[i], guessed_rank);
    }
  }

  // Returns how many nodes cannot be reached under the shapes found.
  int64_t Run(Sizing sizing) {
    sizes_ = Preferred(sizing, /*distinct=*/true);
    if (variables_.empty()) return 0;
    const std::vector<ShapeEquation> equations = ShapeEquationsOf(model_);
    const SavedTypes saved(model_);
    const Sizes preferred = sizes_;
    fault_ = Try(sizes_ = Solved(equations, preferred));
    if (fault_.unreached > 0) Accept(Solved(equations, Preferred(sizing, /*distinct=*/false)));
    if (fault_.unreached > 0) Accept(preferred);
    while (fault_.unreached > 0 && Improve(sizing)) {
    }
    return fault_.unreached;
  }

  NamedShapes shapes() const { return ShapesFor(sizes_); }

 private:
  void Bind(const Value& input, const Dims& dims) {
    std::vector<Slot>& slots = slots_[input.name];
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      slots.push_back({dims[axis]});
      if (input.type.rank() != std::ssize(dims)) continue;
      if (!input.type.dim(axis).is_constant()) given_.try_emplace(input.type.dim(axis), dims[axis]);
      const std::string symbol = input.type.dim(axis).symbol();
      if (!symbol.empty()) symbols_.try_emplace(symbol, slots.back());
    }
  }

  void Open(const Value& input, int guessed_rank) {
    Shape shape = input.type.shape.value_or(Shape());
    while (!input.type.shape && std::ssize(shape) < guessed_rank) shape.push_back(Expr::Unknown({1}));
    std::vector<Slot>& slots = slots_[input.name];
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const std::string symbol = shape[axis].symbol();
      const Role role = RoleOf(shape, axis);
      if (shape[axis].is_constant()) {
        slots.push_back({*shape[axis].constant()});
      } else if (symbols_.contains(symbol)) {
        slots.push_back(symbols_[symbol]);
        if (slots.back().variable >= 0 && role == Role::kBatch) variables_[slots.back().variable].role = role;
      } else {
        slots.push_back({.variable = static_cast<int>(variables_.size())});
        variables_.push_back(
            {role, symbol.empty() ? 1 : std::clamp<int64_t>(shape[axis].Range().low, 0, 1), shape[axis]});
        if (!symbol.empty()) symbols_[symbol] = slots.back();
      }
    }
  }

  // Exporters often give each input its own symbols where the model needs them equal: hence `distinct`.
  Sizes Preferred(Sizing sizing, bool distinct) const {
    constexpr int64_t kTypical[] = {1, 128, 224, 32};
    constexpr int64_t kSmall[][4] = {{2, 3, 4, 5}, {7, 11, 13, 17}, {64, 96, 128, 160}, {16, 32, 48, 64}};
    std::array<int, 4> seen{};
    Sizes sizes;
    for (const Variable& variable : variables_) {
      const int role = static_cast<int>(variable.role);
      const int64_t small = kSmall[role][distinct ? seen[role]++ % 4 : 0];
      const int64_t smallest = distinct ? variable.lowest : 1;
      sizes.push_back(sizing == Sizing::kTypical    ? kTypical[role]
                      : sizing == Sizing::kDistinct ? small
                                                    : smallest);
    }
    return sizes;
  }

  Sizes Solved(std::span<const ShapeEquation> equations, Sizes sizes) const {
    Bindings bindings = given_;
    std::vector<Expr> free;
    for (size_t i = 0; i < sizes.size(); ++i) bindings[free.emplace_back(variables_[i].dim)] = sizes[i];
    SolveShapes(equations, free, bindings);
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = bindings[free[i]];
    return sizes;
  }

  NamedShapes ShapesFor(const Sizes& sizes) const {
    NamedShapes shapes;
    for (const auto& [name, slots] : slots_) {
      Dims& dims = shapes[name];
      for (const Slot& slot : slots) dims.push_back(slot.variable < 0 ? slot.size : sizes[slot.variable]);
    }
    return shapes;
  }

  // A fault in a branch weighs less than any in the graph around it, as other inputs may avoid the branch.
  void Walk(const Graph& graph, int64_t weight, Fault& fault) {
    const std::vector<Node*> nodes = SortedNodes(graph);
    for (size_t i = 0; i < nodes.size(); ++i) {
      Node& node = *nodes[i];
      ++inferred_nodes_;
      try {
        for (Value* output : node.outputs) {
          if (output) output->type = {};  // Inference would keep what it knew under other sizes.
        }
        InferNode(node);
        RequireRunnable(node);
      } catch (const Error&) {
        fault.unreached += weight * (std::ssize(nodes) - i);
        for (const Value* input : node.inputs) {
          if (input)
            std::ranges::copy(input->type.StaticDims().value_or(Dims()), Inserter(fault.sizes_nearby));
        }
        return;
      }
      const Tensor condition = node.Is("If") ? Op(node).Known(0) : Tensor();
      if (condition && condition.size() == 1) {
        Walk(*Op(node).Subgraph(condition.IntAt(0) ? "then_branch" : "else_branch"), weight, fault);
      } else {
        for (const Graph* body : node.Subgraphs()) Walk(*body, std::max<int64_t>(weight >> 12, 1), fault);
      }
    }
  }

  static std::insert_iterator<std::set<int64_t>> Inserter(std::set<int64_t>& set) { return {set, set.end()}; }

  Fault Try(const Sizes& sizes) {
    tried_.insert(sizes);
    const NamedShapes shapes = ShapesFor(sizes);
    for (Value* input : model_.graph().inputs) {
      const auto shape = shapes.find(input->name);
      if (shape != shapes.end()) {
        input->type.shape = ToShape(shape->second);
        input->type.elements.reset();
      } else {
        input->type = Type::Of(input->default_value);
      }
    }
    Fault fault;
    Walk(model_.graph(), int64_t{1} << 24, fault);
    return fault;
  }

  bool Accept(const Sizes& sizes) {
    const bool spent = std::ssize(tried_) >= kMaxTrials || inferred_nodes_ > kMaxInferredNodes;
    if (spent || tried_.contains(sizes)) return false;
    Fault fault = Try(sizes);
    if (fault.unreached >= fault_.unreached) return false;
    fault_ = std::move(fault);
    sizes_ = sizes;
    return true;
  }

  // Each variable alone, after the sets of those that have one role and size.
  std::vector<std::vector<int>> Groups() const {
    std::map<std::pair<Role, int64_t>, std::vector<int>> alike;
    for (int i = 0; i < std::ssize(variables_); ++i) alike[{variables_[i].role, sizes_[i]}].push_back(i);
    std::vector<std::vector<int>> groups;
    for (auto entry = alike.rbegin(); entry != alike.rend(); ++entry) groups.push_back(entry->second);
    for (int i = std::ssize(variables_) - 1; i >= 0; --i) groups.push_back({i});
    return groups;
  }

  bool TrySizes(const std::set<int64_t>& candidates, Sizing sizing) {
    for (const std::vector<int>& group : Groups()) {
      std::vector<int64_t> ordered(candidates.begin(), candidates.end());
      const int64_t now = sizing == Sizing::kSmallest ? 1 : std::max<int64_t>(sizes_[group.front()], 1);
      std::ranges::stable_sort(ordered, {}, [now](double size) { return std::max(size / now, now / size); });
      for (int64_t size : ordered) {
        Sizes changed = sizes_;
        for (int variable : group) changed[variable] = size;
        if (size > 0 && Accept(changed)) return true;
      }
    }
    return false;
  }

  // A size is most likely that of an operand beside it (a mask as long as the cache and the new tokens
  // together), or of another dimension.
  bool Improve(Sizing sizing) {
    std::set<int64_t> related = fault_.sizes_nearby;
    related.insert(sizes_.begin(), sizes_.end());
    for (const auto& [symbol, slot] : symbols_) related.insert(slot.size);
    std::set<int64_t> sums;
    for (int64_t a : std::set(sizes_.begin(), sizes_.end())) {
      for (int64_t b : related) sums.insert(a + b);
    }
    // A size of 1 broadcasts with anything, and so would leave the model's arithmetic on sizes untested.
    if (sizing != Sizing::kSmallest) related.erase(1);
    return TrySizes(related, sizing) || TrySizes({std::begin(kLadder), std::end(kLadder)}, sizing) ||
           TrySizes(sums, sizing) || TrySizes({1}, sizing);
  }

  const Model& model_;
  std::map<std::string, std::vector<Slot>> slots_;  // By input.
  std::map<std::string, Slot> symbols_;
  Bindings given_;
  std::vector<Variable> variables_;
  Sizes sizes_;
  Fault fault_;
  std::set<Sizes> tried_;
  int64_t inferred_nodes_ = 0;
};

}  // namespace

void CheckRequest(const Model& model, const InputRequest& request) {
  for (const Value* input : model.graph().inputs) {
    const auto given = request.shapes.find(input->name);
    if (given == request.shapes.end()) continue;
    const auto differs = [](const Expr& declared, int64_t size) {
      return declared.constant().value_or(size) != size;
    };
    const std::optional<Shape>& shape = input->declared.shape;
    if (shape && !std::ranges::equal(*shape, given->second, std::not_fn(differs))) {
      Fail(ErrorKind::kUsage, "--test-shape: '", input->name, "' is declared as ", ShapeText(*shape),
           ", which ", ListText(given->second), " does not fit");
    }
  }
}

NamedShapes ChooseShapes(const Model& model, const InputRequest& request, Sizing sizing) {
  const bool guesses =
      std::ranges::any_of(model.graph().inputs, [](auto* input) { return !input->type.shape; });
  NamedShapes best;
  int64_t least_unreached = -1;
  for (int rank : kGuessedRanks) {
    ShapeSearch search(model, request, rank);
    const int64_t unreached = search.Run(sizing);
    if (least_unreached < 0 || unreached < least_unreached) {
      best = search.shapes();
      least_unreached = unreached;
    }
    if (!guesses || unreached == 0) break;
  }
  return best;
}

Model WithShapes(const Model& model, const NamedShapes& shapes) {
  Model shaped = model.Clone();
  for (Value* input : shaped.graph().inputs) {
    if (const auto shape = shapes.find(input->name); shape != shapes.end()) {
      input->declared.shape = ToShape(shape->second);
    } else if (input->default_value) {
      input->declared.shape = ToShape(input->default_value.dims());
    }
  }
  InferModel(shaped);
  return shaped;
}

void BindShapes(Model& model, const Inputs& inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor) model.graph().inputs[i]->declared.shape = ToShape(inputs[i].tensor.dims());
  }
  InferModel(model);
}

}  // namespace graphweld
