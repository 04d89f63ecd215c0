#include "verify/shape_equations.h"

#include <algorithm>
#include <set>

#include "graph/traversal.h"
#include "ops/operator.h"
#include "passes/contents.h"

namespace graphweld {
namespace {

constexpr size_t kMostEquations = 1024;
// Where an equation is not linear in a variable, sizes this far on either side of the present one are tried.
constexpr int64_t kFarthestStep = 512;
constexpr int64_t kMostEvaluations = 200'000;

class EquationList {
 public:
  void Visit(const Node& node) {
    if (HasTrait(node, kElementwise)) {
      for (size_t i = 1; i < node.inputs.size(); ++i) {
        Align(node.input(i - 1), node.input(i));
        Align(node.input(i), node.output());
      }
    } else if (node.Is("Expand")) {
      AddExpand(node);
    } else if (node.Is("Concat")) {
      AddConcat(node);
    } else if (node.Is("MatMul")) {
      AddMatMul(node);
    } else if (node.Is("Gather")) {
      AddGather(node);
    } else if (node.Is("Attention")) {
      AddAttention(node);
    } else if (node.Is("Reshape") && node.input(0)->type.shape && node.output()->type.shape) {
      Add(Product(*node.input(0)->type.shape), Product(*node.output()->type.shape));
    }
  }

  std::vector<ShapeEquation> equations;

 private:
  void Add(const Expr& left, const Expr& right) {
    if (left == right || equations.size() == kMostEquations) return;
    if (differences_.insert(left - right).second) equations.push_back({left, right});
  }

  void Align(std::span<const Expr> a, std::span<const Expr> b) {
    for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
      const Expr &x = a[a.size() - back], &y = b[b.size() - back];
      if (x != 1 && y != 1) Add(x, y);
    }
  }

  void Align(const Value* a, const Value* b) {
    if (a && b && a->type.shape && b->type.shape) Align(*a->type.shape, *b->type.shape);
  }

  void AddExpand(const Node& node) {
    const Type &input = node.input(0)->type, &target = node.input(1)->type;
    if (input.shape && target.elements) Align(*input.shape, *target.elements);
  }

  void AddConcat(const Node& node) {
    const Type& whole = node.output()->type;
    if (whole.rank() < 1) return;
    const int joined = NormalizeAxis(Op(node).Int("axis"), whole.rank());
    for (const Value* part : node.inputs) {
      for (int axis = 0; part && part->type.rank() == whole.rank() && axis < whole.rank(); ++axis) {
        if (axis != joined) Add(whole.dim(axis), part->type.dim(axis));
      }
    }
  }

  void AddMatMul(const Node& node) {
    const Type &a = node.input(0)->type, &b = node.input(1)->type;
    if (a.rank() < 2 || b.rank() < 2) return;
    Add(a.dim(-1), b.dim(-2));
    Align(std::span(*a.shape).first(a.rank() - 2), std::span(*b.shape).first(b.rank() - 2));
  }

  // An open axis that is read at computed positions, as a flattened mask is, ends with the last of them.
  void AddGather(const Node& node) {
    const Value &table = *node.input(0), &indices = *node.input(1);
    if (table.type.rank() < 1 || indices.type.rank() < 1 || indices.is_constant()) return;
    const int64_t axis = Op(node).Int("axis");
    if (axis < -table.type.rank() || axis >= table.type.rank() || table.type.dim(axis).is_constant()) return;
    const std::optional<Progression> positions = ProgressionOf(indices);
    if (!positions) return;
    Expr last = positions->offset;
    for (int i = 0; i < indices.type.rank(); ++i)
      last = last + positions->steps[i] * (indices.type.dim(i) - 1);
    Add(table.type.dim(axis), last + 1);
  }

  // The mask covers the cached keys and the new ones.
  void AddAttention(const Node& node) {
    const Value *keys = node.input(1), *mask = node.input(3), *past = node.input(4);
    if (!mask || mask->type.rank() < 1 || keys->type.rank() < 3 || (past && past->type.rank() != 4)) return;
    if (mask->type.dim(-1) != 1) Add(mask->type.dim(-1), keys->type.dim(-2) + (past ? past->type.dim(2) : 0));
  }

  std::set<Expr, ExprLess> differences_;
};

class ShapeSolver {
 public:
  ShapeSolver(std::span<const Expr> free, Bindings& sizes) : free_(free), sizes_(sizes) {}

  void Take(const ShapeEquation& equation) {
    const std::optional<int64_t> gap = Gap(equation);
    if (!gap) return;
    const auto mends = [&](const Expr& variable) { return Mend(equation, variable); };
    if (*gap == 0 || std::ranges::any_of(Candidates(equation), mends)) holding_.push_back(&equation);
  }

 private:
  std::optional<int64_t> Gap(const ShapeEquation& equation) {
    ++evaluations_;
    const std::optional<int64_t> left = ValueOf(equation.left, sizes_),
                                 right = ValueOf(equation.right, sizes_);
    return left && right ? (Expr(*left) - *right).constant() : std::nullopt;
  }

  // The variables of the simpler side first, as a total follows from its parts; among them, the later
  // inputs'.
  std::vector<Expr> Candidates(const ShapeEquation& equation) const {
    const std::vector<Expr> left = VariablesOf(equation.left), right = VariablesOf(equation.right);
    const auto rank = [&](const Expr& variable) {
      const bool on_left = std::ranges::count(left, variable) > 0;
      const bool on_right = std::ranges::count(right, variable) > 0;
      return (on_left ? left.size() : 0) + (on_right ? right.size() : 0);
    };
    std::vector<Expr> candidates;
    std::copy_if(free_.rbegin(), free_.rend(), std::back_inserter(candidates), rank);
    std::ranges::stable_sort(candidates, {}, rank);
    return candidates;
  }

  bool Mend(const ShapeEquation& equation, const Expr& variable) {
    int64_t& size = sizes_[variable];
    const int64_t start = size, gap = Gap(equation).value();
    const auto solves = [&](int64_t candidate) {
      if (candidate < 1 || candidate > kMaxDimension) return false;
      size = candidate;
      return Gap(equation) == 0 &&
             std::ranges::all_of(holding_, [&](const ShapeEquation* other) { return Gap(*other) == 0; });
    };
    ++size;
    const int64_t slope = (Expr(Gap(equation).value_or(gap)) - gap).constant().value_or(0);
    if (slope != 0 && std::abs(gap / 2) < kMaxDimension && solves(start - gap / slope)) return true;
    for (int64_t step = 1; step <= kFarthestStep && evaluations_ < kMostEvaluations; ++step) {
      if (solves(start + step) || solves(start - step)) return true;
    }
    size = start;
    return false;
  }

  std::span<const Expr> free_;
  Bindings& sizes_;
  std::vector<const ShapeEquation*> holding_;
  int64_t evaluations_ = 0;
};

}  // namespace

std::vector<ShapeEquation> ShapeEquationsOf(const Model& model) {
  EquationList list;
  for (const Node* node : AllNodes(model.graph())) {
    if (node->output()) list.Visit(*node);
  }
  return std::move(list.equations);
}

void SolveShapes(std::span<const ShapeEquation> equations, std::span<const Expr> free, Bindings& sizes) {
  ShapeSolver solver(free, sizes);
  for (const ShapeEquation& equation : equations) solver.Take(equation);
}

}  // namespace graphweld
