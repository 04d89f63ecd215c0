#include "ops/nn/operands.h"

#include "ops/nn/arithmetic.h"
#include "support/error.h"

namespace graphweld {

Shape ShapeOfRank(const Inference& op, int index, int rank) {
  if (const std::optional<Shape>& shape = op.input(index).shape) {
    Require(shape->size() == rank, "input ", index, " has ", shape->size(), " axes where ", rank,
            " are needed");
    return *shape;
  }
  Shape unknowns;
  for (int i = 0; i < rank; ++i) unknowns.push_back(Expr::Unknown());
  return unknowns;
}

Expr Agree(const Expr& a, const Expr& b, std::string_view what) {
  if (ProvenDifferent(a, b)) Fail(ErrorKind::kInput, what, " differ: ", a.ToString(), " and ", b.ToString());
  return Unify(a, b);
}

std::vector<Dims> OperandDims(const Evaluation& op) {
  std::vector<Dims> dims;
  for (int i = 0; i < op.input_count(); ++i) dims.push_back(op.HasInput(i) ? op.input(i).dims() : Dims{});
  return dims;
}

std::optional<std::vector<Dims>> StaticOperandDims(const Op& op) {
  std::vector<Dims> all;
  for (const Value* input : op.node().inputs) {
    const std::optional<Dims> dims = input ? input->type.StaticDims() : Dims{};
    if (!dims) return std::nullopt;
    all.push_back(*dims);
  }
  return all;
}

std::vector<double> DoublesOrZeros(const Evaluation& op, int index, int64_t count) {
  if (!op.HasInput(index)) return ZeroDoubles({count});
  const Tensor& input = op.input(index);
  Require(input.size() == count, "input ", index, " has ", input.size(), " elements where ", count,
          " are needed");
  return input.ToDoubles();
}

std::optional<double> FlopsPerOutput(const Op& op, double factor) {
  const std::optional<int64_t> size = op.HasOutput(0) ? op.node().output()->type.StaticSize() : 0;
  if (!size) return std::nullopt;
  return factor * static_cast<double>(*size);
}

}  // namespace graphweld
