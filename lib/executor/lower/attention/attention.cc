#include "kernels/rows/attention.h"

#include <algorithm>
#include <limits>
#include <span>

#include "executor/lower/attention/families.h"
#include "executor/lower/layout.h"
#include "ops/nn/layouts.h"

namespace graphweld {
namespace {

enum AttentionOperand { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

template <typename Element>
kernels::Heads<Element> HeadsOf(const View& view) {
  if (!view) return {};
  const auto stride = [&](int axis) { return view.dims[axis] == 1 ? 0 : view.strides[axis]; };
  return {view.data(), stride(0), stride(1), stride(2)};
}

bool IsUsed(const Value* value) { return value && !value->uses.empty(); }

// The keys or the values, after the past ones.
View ReadWithPast(Lowering& lowering, const Value& fresh, const Value* past, const Value* present,
                  const AttentionLayout& layout) {
  View recent = AsHeads(ReadContiguousRows(lowering, fresh), layout.key_heads);
  if (!past && !IsUsed(present)) return recent;
  const View earlier = past ? lowering.Read(*past) : View();
  View all = IsUsed(present)
                 ? lowering.WriteStrided(*present, RowMajor(4))
                 : lowering.Temporary({layout.batch, layout.key_heads, layout.keys, recent.dims[3]});
  const View prefix = all.Sliced(2, 0, layout.past);
  if (past && !earlier.HasPlaceOf(prefix)) lowering.EmitCopy(earlier, prefix);
  lowering.EmitCopy(recent, all.Sliced(2, layout.past, recent.dims[2]));
  return all.dims[3] == 1 || all.strides[3] == 1 ? all : DenseCopy(lowering, all);
}

// One row of addends from a mask that is boolean, short or broadcast, or from none.
void WriteAddends(const View& mask, int64_t offset, int64_t visible, std::span<float> row) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  if (!mask) {
    std::fill_n(row.begin(), visible, 0.0f);
  } else if (mask.type == ElementType::kBool) {
    const uint8_t* const flags = mask.data<uint8_t>() + offset;
    for (int64_t key = 0; key < visible; ++key) row[key] = flags[key * mask.strides[3]] ? 0 : kHidden;
  } else {
    for (int64_t key = 0; key < visible; ++key) row[key] = mask.data()[offset + key * mask.strides[3]];
  }
  std::fill(row.begin() + visible, row.end(), kHidden);
}

// A contiguous addend for every key, over [batch, heads, queries] or a broadcast of them.
View ReadMask(Lowering& lowering, const Node& node, const AttentionLayout& layout) {
  const Value *given = node.input(kMask), *counts = node.input(kKeyCounts);
  if (!given && !counts) return {};
  Dims dims = {layout.batch, layout.query_heads, layout.queries, layout.mask_length};
  if (IsFloat32(given) && !counts && given->type.rank() > 0 && DimsOf(*given).back() == layout.keys)
    return ReadContiguousRows(lowering, *given).BroadcastTo(dims);

  const View mask = given ? lowering.Read(*given).BroadcastTo(dims) : View();
  const View key_counts = counts ? lowering.ReadDense(*counts) : View();
  for (int axis = counts ? 1 : 0; axis < 3; ++axis) {
    if (!mask || mask.strides[axis] == 0) dims[axis] = 1;
  }
  dims[3] = layout.keys;
  View addends = lowering.Temporary(dims);
  lowering.Emit("attention.mask", [=, length = layout.mask_length](ThreadPool& pool) {
    pool.ParallelRanges(addends.size() / dims[3], 4096 / dims[3], [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t batch = row / dims[2] / dims[1], head = row / dims[2] % dims[1], query = row % dims[2];
        const int64_t visible =
            key_counts ? std::clamp<int64_t>(key_counts.data<int64_t>()[batch], 0, length) : length;
        const int64_t offset =
            mask ? batch * mask.strides[0] + head * mask.strides[1] + query * mask.strides[2] : 0;
        WriteAddends(mask, offset, visible, std::span(addends.data() + row * dims[3], dims[3]));
      }
    });
  });
  return addends;
}

bool HasAttentionKernel(const Node& node) {
  const Value* mask = node.input(kMask);
  return node.Is("Attention") && IsFloat32(node.input(kQuery)) && IsFloat32(node.input(kValue)) &&
         (!mask || IsFloat32(mask) || mask->type.element == ElementType::kBool) && !IsUsed(node.output(3));
}

}  // namespace

bool LowerAttention(Lowering& lowering, const Node& node) {
  if (!HasAttentionKernel(node)) return false;
  const AttentionLayout layout = AttentionLayoutOf(Op(node), OperandDims(node));
  const View query = AsHeads(ReadContiguousRows(lowering, *node.input(kQuery)), layout.query_heads);
  const View key = ReadWithPast(lowering, *node.input(kKey), node.input(kPastKey), node.output(1), layout);
  const View value =
      ReadWithPast(lowering, *node.input(kValue), node.input(kPastValue), node.output(2), layout);
  const View mask = ReadMask(lowering, node, layout);
  const View out = WriteHeads(lowering, *node.output(), layout.query_heads);

  const kernels::Attention sizes = {.batches = layout.batch,
                                    .heads = layout.query_heads,
                                    .key_heads = layout.key_heads,
                                    .queries = layout.queries,
                                    .keys = layout.keys,
                                    .head_size = layout.head_size,
                                    .value_size = layout.value_size,
                                    .scale = static_cast<float>(layout.scale),
                                    .softcap = static_cast<float>(layout.softcap),
                                    .causal = layout.causal,
                                    .causal_offset = layout.past};
  const kernels::AttentionKernels* kernels = &kernels::AttentionKernelsFor(lowering.target());
  const Scratch scratch = lowering.ScratchPerWorker(kernels->scratch_size(sizes) * sizeof(float));
  const int64_t units = kernels->units(sizes);
  constexpr int64_t kLeastProductsPerTask = 50'000;
  const int64_t grain = kLeastProductsPerTask / (query.size() / units * layout.keys);
  lowering.Emit("attention", [=](ThreadPool& pool) {
    kernels::Attention attention = sizes;
    attention.query = HeadsOf<const float>(query);
    attention.key = HeadsOf<const float>(key);
    attention.value = HeadsOf<const float>(value);
    attention.mask = HeadsOf<const float>(mask);
    attention.out = HeadsOf<float>(out);
    pool.ParallelRanges(units, grain, [&](int64_t begin, int64_t end, int worker) {
      kernels->attend(attention, begin, end, scratch.For(worker));
    });
  });
  return true;
}

}  // namespace graphweld
