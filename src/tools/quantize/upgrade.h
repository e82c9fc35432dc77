#pragma once

#include "tools/quantize/graph.h"

namespace kiln::quantize {

/// The first in which DequantizeLinear takes a scale for each channel.
inline constexpr int kPerChannelOpset = 13;

int default_opset(const pb::ModelProto& model);
/// Throws an Error for one that is too old to quantize.
void require_usable_opset(const pb::ModelProto& model);

/// Rewrites a valid model of an earlier opset for kPerChannelOpset. What is known of its `tensors` gives plainer nodes.
void upgrade_opset(pb::ModelProto& model, const Tensors& tensors);

}  // namespace kiln::quantize
