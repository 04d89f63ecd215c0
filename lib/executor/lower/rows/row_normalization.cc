// LayerNormalization and RMSNormalization, alone or with the Add before them.
#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "executor/lower/layout.h"
#include "executor/lower/rows/families.h"
#include "kernels/rows/normalization.h"
#include "ops/schema/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The dimensions that the node normalizes over, if it is a norm that the kernel can compute.
std::optional<Dims> NormalizedDims(const Node& node) {
  if (!node.Is("LayerNormalization") && !node.Is("RMSNormalization")) return std::nullopt;
  if (!IsFloat32(node.input(0)) || !IsFloat32(node.output())) return std::nullopt;
  for (const Value* statistic : std::span(node.outputs).subspan(1)) {
    if (statistic && !statistic->uses.empty()) return std::nullopt;
  }
  const Dims dims = DimsOf(*node.input(0));
  const Dims normalized(dims.begin() + NormalizeAxis(Op(node).Int("axis"), dims.size()), dims.end());
  for (const Value* parameter : {node.input(1), node.input(2)}) {
    if (!parameter) continue;
    const Dims own = DimsOf(*parameter);
    // The reference evaluation says what is wrong with one that does not broadcast.
    const auto fits = [](int64_t length, int64_t wanted) { return length == wanted || length == 1; };
    if (std::mismatch(own.rbegin(), own.rend(), dims.rbegin(), dims.rend(), fits).first != own.rend())
      return std::nullopt;
    const size_t leading = own.size() - std::min(own.size(), normalized.size());
    if (CheckedProduct(std::span(own).first(leading)) != 1) return std::nullopt;
  }
  return normalized;
}

// A scale or a bias with an element for each column.
View ReadParameter(Lowering& lowering, const Value* parameter, const Dims& normalized) {
  if (!parameter) return {};
  if (parameter->type.StaticSize() == CheckedProduct(normalized)) return lowering.ReadDense(*parameter);
  Dims padded = normalized;
  if (parameter->type.rank() > std::ssize(padded))
    padded.insert(padded.begin(), parameter->type.rank() - padded.size(), 1);
  return DenseCopy(lowering, lowering.Read(*parameter).BroadcastTo(padded));
}

const Node* NormAfter(const Lowering& lowering, const Node& add) {
  if (!add.Is("Add") || !lowering.fusing() || !SameShape(add.input(0)->type, add.input(1)->type))
    return nullptr;
  const auto ready = [&](const Value* value) { return !value || lowering.IsReady(*value); };
  for (const Use& use : add.output()->uses) {
    const Node& reader = *use.node;
    if (use.index == 0 && lowering.CanAbsorb(reader) && ready(reader.input(1)) && ready(reader.input(2)) &&
        NormalizedDims(reader)) {
      return &reader;
    }
  }
  return nullptr;
}

}  // namespace

bool LowerRowNormalization(Lowering& lowering, const Node& node) {
  const Node* after_add = NormAfter(lowering, node);
  const Node& norm = after_add ? *after_add : node;
  const std::optional<Dims> normalized = NormalizedDims(norm);
  if (!normalized) return false;

  const AxisOrder order = OrderEndingIn(lowering, *node.input(0), normalized->size());
  if (after_add) lowering.Absorb(norm);
  const View in = lowering.Read(*node.input(0), order);
  const View addend = after_add ? lowering.Read(*node.input(1), order) : View();
  const View scale = ReadParameter(lowering, norm.input(1), *normalized);
  const View bias = ReadParameter(lowering, norm.input(2), *normalized);
  const View sum = after_add && !node.output()->SoleUser() ? lowering.Write(*node.output(), order) : View();
  const View out = lowering.Write(*norm.output(), order);

  const int64_t columns = CheckedProduct(*normalized), rows = in.size() / columns;
  const auto epsilon = static_cast<float>(Op(norm).Float("epsilon"));
  const bool centered = norm.Is("LayerNormalization");
  const kernels::NormalizationKernels* kernels = &kernels::NormalizationKernelsFor(lowering.target());
  lowering.Emit(StrCat(after_add ? "add+" : "", centered ? "layernorm" : "rmsnorm"), [=](ThreadPool& pool) {
    constexpr int64_t kElementsPerTask = 8192;
    const kernels::RowNorm task = {in.data(),  addend.data(), scale.data(), bias.data(), sum.data(),
                                   out.data(), columns,       epsilon,      centered};
    pool.ParallelRanges(rows, kElementsPerTask / columns,
                        [&](int64_t begin, int64_t end, int) { kernels->normalize_rows(task, begin, end); });
  });
  return true;
}

}  // namespace graphweld
