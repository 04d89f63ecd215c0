// Which constants must change so that each channel of a tensor can be divided by a positive number of its
// own, and the model still computes the same.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "precision/structure/kept_nodes.h"
#include "precision/structure/layers.h"

namespace graphweld::precision {

// A constant operand with an element for each channel, or one for all. The group's channels are those from
// `first` on, out of `channels`.
struct ChannelConstant {
  Use use;
  int trailing_axes = 0;
  int64_t first = 0, channels = 0;
};

struct ChannelWriter {
  Layer* layer;
  int64_t first = 0;  // The column that gives the group's first channel.
};

// Tensors that operators such as Relu, pools and Add connect share their channels' scales.
struct ChannelGroup {
  std::vector<const Value*> values;
  std::vector<Layer*> readers;  // Their rows are multiplied.
  // These are divided. Without either, nothing can take the division, and it needs a Mul before the readers.
  std::vector<ChannelWriter> writers;
  std::vector<ChannelConstant> constants;

  int64_t channels() const { return readers.front()->input_channels(); }
  bool needs_node() const { return writers.empty() && constants.empty(); }
};

// A group for the operand of each of `wanted`, which are among `layers`. The groups may be scaled in any
// order.
std::vector<ChannelGroup> FindChannelGroups(std::span<Layer> layers, std::span<Layer* const> wanted,
                                            const NodeIds& kept);

}  // namespace graphweld::precision
