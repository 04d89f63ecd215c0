// The nodes after a matrix product that its kernel can apply to its own results.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "executor/lowering.h"
#include "kernels/gemm.h"

namespace graphweld {

// The operands of an epilogue, once a step has claimed them.
struct EpilogueViews {
  View bias, residual, gate, out;
  int64_t out_stride = 0;
  kernels::GemmEpilogue constants;  // Everything but the pointers.

  kernels::GemmEpilogue Resolve() const;  // For use inside a running step.
};

// Follows a product, whose elements are computed as rows of `columns`, through its sole readers. Reshapes and
// Transposes on the way only rename those elements. Each Take does nothing when the next node is not of its
// kind; they are to be called in the order of their declarations.
class EpilogueChain {
 public:
  EpilogueChain(const Lowering& lowering, const Value& product, const AxisOrder& order, int64_t columns);

  // An addend that the product's own node has. False unless it is a row or has the product's shape.
  bool SetAddend(const Value& addend);

  void TakeAddends();
  void TakeActivation();
  void TakeScalars();
  void TakeGate();
  void TakeAll();

  const Value& result() const { return *end_.value; }
  const AxisOrder& order() const { return end_.order; }
  const Value* bias() const { return bias_; }
  bool HasResidual() const { return residual_.value != nullptr; }
  std::string Suffix() const { return suffix_; }  // "+add+gelu"

  void AbsorbNodes(Lowering& lowering) const;
  // Absorbs the nodes, reads their operands and writes the result.
  EpilogueViews Claim(Lowering& lowering) const;

 private:
  // A value and the layout in which the kernel sees it.
  struct Placed {
    const Value* value = nullptr;
    AxisOrder order;
  };
  // A later name of the chain's end, and the nodes that lead there.
  struct Renamed {
    Placed placed;
    std::vector<const Node*> nodes;
  };
  // The next node, which is a binary operator, and its other operand.
  struct Binary {
    Renamed from;
    const Node* node;
    const Value* other;
  };

  Renamed SkipRenamings() const;
  std::optional<Binary> NextBinary(std::string_view op) const;
  bool HasRows(const Placed& placed) const;
  bool Add(const Placed& sum, const Value& addend);
  void Advance(const Renamed& from, const std::vector<const Node*>& nodes, std::string_view name);

  const Lowering& lowering_;
  int64_t columns_;
  Placed end_;
  std::vector<const Node*> nodes_;
  std::string suffix_;
  const Value* bias_ = nullptr;
  Placed residual_, gate_;
  kernels::GemmEpilogue constants_;
};

}  // namespace graphweld
