// The unit that gets a precision: one tensor of weights, with all the nodes that read it.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "precision/options.h"

namespace graphweld::precision {

enum class LayerKind {
  kProduct,      // MatMul or Gemm by a matrix.
  kConvolution,  // Conv.
  kStored,       // No runtime computes with these in integers, so they only take less room: tables, cells.
};

// The weights count as a matrix [depth, columns], whose columns are the channels of the result. The columns
// of a convolution are divided among its groups, and its rows are [channel][tap].
struct Layer {
  LayerKind kind = LayerKind::kProduct;
  Value* weights = nullptr;
  bool is_transposed = false;  // Stored as [columns, depth].
  int64_t depth = 0, columns = 0, groups = 1, taps = 1;
  std::vector<Use> readers;    // Of the weights or of their Transpose.
  std::vector<Node*> lookups;  // Gathers of stored rows. A layer with readers too has tied weights.

  Precision precision = Precision::kFloat32;
  std::string reason;  // Why that is higher than was asked.

  int64_t size() const { return depth * columns; }
  int64_t group_columns() const { return columns / groups; }
  int64_t input_channels() const { return groups * depth / taps; }
  int64_t ChannelOf(int64_t group, int64_t row) const { return (group * depth + row) / taps; }
  // How many axes follow the channels in what the readers take and give.
  int trailing_axes() const { return kind == LayerKind::kConvolution ? weights->constant.rank() - 2 : 0; }
  bool multiplies() const { return kind != LayerKind::kStored; }
  std::vector<Node*> Nodes() const;  // The readers, then the lookups.
};

// Reads a layer's weights where they lie, which in a mapped file may be unaligned.
class WeightReader {
 public:
  explicit WeightReader(const Layer& layer)
      : bytes_(layer.weights->constant.bytes().data()),
        row_stride_(layer.is_transposed ? 1 : layer.columns),
        column_stride_(layer.is_transposed ? layer.depth : 1) {}

  int64_t IndexOf(int64_t row, int64_t column) const { return row * row_stride_ + column * column_stride_; }
  float operator()(int64_t row, int64_t column) const {
    float weight;
    std::memcpy(&weight, bytes_ + IndexOf(row, column) * sizeof(float), sizeof(float));
    return weight;
  }

 private:
  const std::byte* bytes_;
  int64_t row_stride_, column_stride_;
};

// In all graphs, in the order of their first nodes. Only float32 constants count as weights.
std::vector<Layer> FindLayers(const Model& model);

// Whether the operator's work is in sums of products.
bool Multiplies(const Node& node);

// The constant that a Conv or Gemm adds to each channel of its result; null if it adds none, or anything
// else.
const Value* BiasOf(const Node& node, const Layer& layer);

}  // namespace graphweld::precision
