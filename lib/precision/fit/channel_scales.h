// Chooses what to divide each channel of a group by. One range serves all channels of a rounded activation,
// so a few large channels leave the rest only a few steps. Dividing those moves their size into the weights,
// which have finer scales. The same trade lets weights that multiply large channels be rounded more finely.
#pragma once

#include <map>
#include <vector>

#include "precision/measure/statistics.h"
#include "precision/structure/channel_groups.h"

namespace graphweld::precision {

struct SurveyedTensor {
  ChannelStatistics values;
  ChannelStatistics before_clamp;  // Of the operand, if a Relu or Clip gives the tensor.
};
using StatisticsByValue = std::map<int, SurveyedTensor>;  // By id, for the values that will be rounded.

// The divisors with the least estimated error; none where that gains too little for what it costs.
std::vector<float> ChooseChannelScales(const ChannelGroup& group, const StatisticsByValue& statistics,
                                       const PrecisionOptions& options);

}  // namespace graphweld::precision
