// Dividing the channels of a group of tensors, without changing what the model computes.
#pragma once

#include <span>

#include "precision/structure/channel_groups.h"

namespace graphweld::precision {

// The group's layers get new weights. Their nodes stay.
void ScaleChannels(Model& model, const ChannelGroup& group, std::span<const float> divisors);

}  // namespace graphweld::precision
