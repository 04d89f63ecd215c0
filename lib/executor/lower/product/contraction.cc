// Einsum as a chain of batched products, from left to right.
#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "executor/lower/layout.h"
#include "executor/lower/product/families.h"
#include "executor/lower/product/product.h"
#include "ops/nn/einsum.h"
#include "ops/schema/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// A view with a label for each axis.
struct LabelledView {
  View view;
  std::vector<int> labels;
};

class EinsumChain {
 public:
  EinsumChain(Lowering& lowering, const Node& node) : lowering_(lowering) {
    std::vector<int> ranks;
    for (const Value* input : node.inputs) ranks.push_back(input->type.rank());
    labels_ = ParseEinsum(Op(node).String("equation"), ranks);
    for (size_t i = 0; i < ranks.size(); ++i) {
      const LabelledView& operand =
          operands_.emplace_back(LabelledView{lowering.Read(*node.inputs[i]), labels_.inputs[i]});
      for (int axis = 0; axis < ranks[i]; ++axis) {
        int64_t& length = lengths_[operand.labels[axis]];
        length = std::max(length, operand.view.dims[axis]);
      }
    }
  }

  View Result() {
    // A product with 1 sums over what only the first operand has.
    LabelledView product = operands_.front();
    if (const EinsumRoles roles = RolesOf(labels_, {}, 0); !roles.summed.empty())
      product = Multiply({lowering_.ReadConstant(Tensor::Scalar(ElementType::kFloat32, 1))}, product, roles);
    for (size_t i = 1; i < operands_.size(); ++i)
      product = Multiply(product, operands_[i], RolesOf(labels_, product.labels, i));
    return Arranged(product, labels_.output);
  }

 private:
  Dims LengthsOf(const std::vector<int>& labels) const {
    Dims dims;
    for (const int label : labels) dims.push_back(lengths_.at(label));
    return dims;
  }

  // With the axes `wanted`: a diagonal where a label repeats, and a broadcast where one is missing.
  View Arranged(const LabelledView& source, const std::vector<int>& wanted) const {
    View view = source.view;
    view.dims = LengthsOf(wanted);
    view.strides.assign(wanted.size(), 0);
    for (int axis = 0; axis < source.view.rank(); ++axis) {
      if (source.view.dims[axis] == 1) continue;
      view.strides[std::ranges::find(wanted, source.labels[axis]) - wanted.begin()] +=
          source.view.strides[axis];
    }
    return view;
  }

  // [batch, rows, columns], with contiguous rows.
  View AsMatrices(const LabelledView& source, const std::vector<std::vector<int>>& groups) {
    std::vector<int> wanted;
    Dims dims;
    for (const std::vector<int>& group : groups) {
      wanted.insert(wanted.end(), group.begin(), group.end());
      dims.push_back(CheckedProduct(LengthsOf(group)));
    }
    const View arranged = Arranged(source, wanted);
    const std::optional<View> matrices = arranged.Reshaped(dims);
    if (matrices && matrices->strides.back() == 1) return *matrices;
    return DenseCopy(lowering_, arranged).Reshaped(dims).value();
  }

  LabelledView Multiply(const LabelledView& left, const LabelledView& right, const EinsumRoles& roles) {
    const View a = AsMatrices(left, {roles.batch, roles.rows, roles.summed});
    const View b = AsMatrices(right, {roles.batch, roles.summed, roles.columns});
    const int64_t rows = a.dims[1], columns = b.dims[2];
    const MatrixProduct product(
        lowering_, {.rows = rows, .depth = a.dims[2], .columns = columns, .batches = a.dims[0]}, b);
    const View c = lowering_.Temporary(LengthsOf(roles.Kept()));
    lowering_.Emit("einsum", [=](ThreadPool& pool) {
      product.RunEach(pool, [&](int64_t matrix) {
        return kernels::Gemm{.a = MatrixAt(a, matrix),
                             .a_stride = a.strides[1],
                             .c = c.data() + matrix * rows * columns,
                             .c_stride = columns};
      });
    });
    return {c, roles.Kept()};
  }

  Lowering& lowering_;
  EinsumLabels labels_;
  std::vector<LabelledView> operands_;
  std::map<int, int64_t> lengths_;
};

}  // namespace

bool LowerEinsum(Lowering& lowering, const Node& node) {
  if (!node.Is("Einsum") || !IsFloat32(node.input(0))) return false;
  lowering.Alias(*node.output(), EinsumChain(lowering, node).Result());
  return true;
}

}  // namespace graphweld
