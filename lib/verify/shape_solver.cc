#include "verify/shape_solver.h"

#include <algorithm>
#include <set>

#include "graph/traversal.h"

namespace graphweld {
namespace {

constexpr size_t kMostEquations = 1024;
// Where an equation is not linear in a variable, sizes this far on either side of the present one are tried.
constexpr int64_t kFarthestStep = 512;
constexpr int64_t kMostEvaluations = 200'000;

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
  std::vector<ShapeEquation> equations;
  std::set<Expr, ExprLess> differences = {0};
  for (const Node* node : AllNodes(model.graph())) {
    std::vector<ShapeEquation> own = ShapeEquationsOf(*node);
    if (node->Is("Reshape") && node->output() && node->input(0)->type.shape && node->output()->type.shape)
      own.push_back({Product(*node->input(0)->type.shape), Product(*node->output()->type.shape)});
    for (ShapeEquation& equation : own) {
      if (equations.size() < kMostEquations && differences.insert(equation.left - equation.right).second)
        equations.push_back(std::move(equation));
    }
  }
  return equations;
}

void SolveShapes(std::span<const ShapeEquation> equations, std::span<const Expr> free, Bindings& sizes) {
  ShapeSolver solver(free, sizes);
  for (const ShapeEquation& equation : equations) solver.Take(equation);
}

}  // namespace graphweld
