// Einsum, evaluated as a chain of batched matrix products from left to right.
#include "ops/nn/einsum.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <string>

#include "ops/nn/matrix.h"
#include "ops/nn/operands.h"
#include "ops/reference/blocks.h"
#include "ops/reference/broadcast.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

using Labels = std::vector<int>;

// `rank` is -1 for the output, whose ellipsis has `ellipsis_rank` axes.
Labels ParseTerm(std::string_view term, int rank, int ellipsis_rank = 0) {
  const size_t dots = term.find("...");
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      const int count = rank < 0 ? ellipsis_rank : rank - static_cast<int>(term.size() - 3);
      for (int label = -count; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else {
      Require(std::isalpha(static_cast<unsigned char>(term[i])) != 0, "the term '", term, "' is malformed");
      labels.push_back(term[i]);
    }
  }
  Require(rank < 0 || labels.size() == rank, "the term '", term, "' does not fit ", rank, " axes");
  return labels;
}

bool Contains(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

// The equation of a node, and the length of each label's axis.
struct Contraction {
  Contraction(const Op& op, std::span<const Shape> shapes) {
    std::vector<int> ranks;
    for (const Shape& shape : shapes) ranks.push_back(static_cast<int>(shape.size()));
    labels = ParseEinsum(op.String("equation"), ranks);
    for (size_t i = 0; i < shapes.size(); ++i) {
      for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
        Expr& length = lengths.try_emplace(labels.inputs[i][axis], 1).first->second;
        length = BroadcastShapes(Shape{length}, Shape{shapes[i][axis]}).value()[0];
      }
    }
  }

  Shape ShapeOf(const Labels& axes) const {
    Shape shape;
    for (int label : axes) shape.push_back(lengths.at(label));
    return shape;
  }
  Dims DimsOf(const Labels& axes) const { return ToConstants(ShapeOf(axes)).value(); }

  // A copy with the axes `wanted`: a diagonal where a label repeats, a broadcast where one is missing.
  Tensor Arranged(const Tensor& source, const Labels& axes, const Labels& wanted) const {
    const Dims pitches = StridesOf(source.dims());
    Dims strides(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        if (axes[axis] == wanted[i] && source.dims()[axis] != 1) strides[i] += pitches[axis];
      }
    }
    return StridedCopy(source, DimsOf(wanted), strides);
  }

  Tensor AsMatrices(const Tensor& source, const Labels& axes, const std::vector<Labels>& groups) const {
    Labels wanted;
    Dims dims;
    for (const Labels& group : groups) {
      wanted.insert(wanted.end(), group.begin(), group.end());
      dims.push_back(CheckedProduct(DimsOf(group)));
    }
    return Arranged(source, axes, wanted).Reshaped(dims);
  }

  EinsumLabels labels;
  std::map<int, Expr> lengths;
};

Contraction ContractionOf(const Op& op, const std::vector<Dims>& operands) {
  std::vector<Shape> shapes;
  for (const Dims& dims : operands) shapes.push_back(ToShape(dims));
  return {op, shapes};
}

void InferEinsum(Inference& op) {
  std::vector<Shape> shapes;
  for (int i = 0; i < op.input_count(); ++i) {
    const std::optional<Shape>& shape = op.input(i).shape;
    if (!shape) return op.Set(0, op.input(0).element, std::nullopt);
    shapes.push_back(*shape);
  }
  const Contraction contraction(op, shapes);
  op.Set(0, op.input(0).element, contraction.ShapeOf(contraction.labels.output));
}

void EvaluateEinsum(Evaluation& op) {
  const Contraction contraction = ContractionOf(op, OperandDims(op));
  const ElementType type = op.input(0).type();
  const ElementType sum_type = IsInteger(type) ? type : ElementType::kFloat64;
  // Starting from 1, the first step sums over what only the first operand has.
  Tensor product = Tensor::Scalar(sum_type, 1);
  Labels axes;
  for (int i = 0; i < op.input_count(); ++i) {
    const EinsumRoles roles = RolesOf(contraction.labels, axes, i);
    const Tensor left = contraction.AsMatrices(product, axes, {roles.batch, roles.rows, roles.summed});
    const Tensor right = contraction.AsMatrices(op.input(i), contraction.labels.inputs[i],
                                                {roles.batch, roles.summed, roles.columns});
    axes = roles.Kept();
    product = MatMul(left, right, sum_type).Reshaped(contraction.DimsOf(axes));
  }
  op.Set(0, Converted(contraction.Arranged(product, axes, contraction.labels.output), type));
}

std::optional<double> EinsumFlops(const Op& op) {
  const std::optional<std::vector<Dims>> operands = StaticOperandDims(op);
  if (!operands) return std::nullopt;
  const Contraction contraction = ContractionOf(op, *operands);
  double flops = 0;
  Labels axes;
  for (size_t i = 0; i < operands->size(); ++i) {
    const EinsumRoles roles = RolesOf(contraction.labels, axes, i);
    axes = roles.Kept();
    const int per_term = (i > 0) + !roles.summed.empty();  // A multiplication and an addition.
    flops += per_term * static_cast<double>(CheckedProduct(contraction.DimsOf(axes))) *
             static_cast<double>(CheckedProduct(contraction.DimsOf(roles.summed)));
  }
  return flops;
}

constexpr Operator kEinsumOperators[] = {{"Einsum", 0, InferEinsum, EvaluateEinsum, EinsumFlops}};

}  // namespace

EinsumLabels ParseEinsum(std::string_view equation, std::span<const int> ranks) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  Require(std::ranges::count(terms, ',') + 1 == ranks.size(), "the equation '", equation, "' does not have ",
          ranks.size(), " operands");
  EinsumLabels labels;
  std::map<int, int> counts;
  for (int rank : ranks) {
    const size_t comma = terms.find(',');
    labels.inputs.push_back(ParseTerm(terms.substr(0, comma), rank));
    for (int label : labels.inputs.back()) ++counts[label];
    if (comma != std::string_view::npos) terms.remove_prefix(comma + 1);
  }
  if (arrow == std::string::npos) {
    for (const auto& [label, count] : counts) {
      if (label < 0 || count == 1) labels.output.push_back(label);
    }
    return labels;
  }
  const int ellipsis_rank = counts.empty() ? 0 : std::max(0, -counts.begin()->first);
  labels.output = ParseTerm(std::string_view(text).substr(arrow + 2), -1, ellipsis_rank);
  for (int label : labels.output) {
    Require(counts.erase(label) == 1, "the output of '", equation, "' has a new or repeated label");
  }
  return labels;
}

std::vector<int> EinsumRoles::Kept() const {
  Labels kept = batch;
  kept.insert(kept.end(), rows.begin(), rows.end());
  kept.insert(kept.end(), columns.begin(), columns.end());
  return kept;
}

EinsumRoles RolesOf(const EinsumLabels& labels, const std::vector<int>& so_far, size_t operand) {
  std::set<int> present(so_far.begin(), so_far.end());
  present.insert(labels.inputs[operand].begin(), labels.inputs[operand].end());
  EinsumRoles roles;
  for (const int label : present) {
    bool needed = Contains(labels.output, label);
    for (size_t i = operand + 1; i < labels.inputs.size(); ++i) needed |= Contains(labels.inputs[i], label);
    (!needed                                   ? roles.summed
     : !Contains(so_far, label)                ? roles.columns
     : Contains(labels.inputs[operand], label) ? roles.batch
                                               : roles.rows)
        .push_back(label);
  }
  return roles;
}

OperatorFamily EinsumOperators() { return kEinsumOperators; }

}  // namespace graphweld
