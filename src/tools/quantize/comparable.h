#pragma once

#include <string>
#include <vector>

#include "tools/quantize/layers.h"

namespace kiln::quantize {

/// The float tensors to compare two models by. What a threshold, TopK or NMS has picked differs in size and order, so
/// the last ones before that stand in for it:
///
///   kept = NonZero(scores > 0.5)   output = Gather(boxes, kept)   =>   scores, boxes
std::vector<std::string> comparable_outputs(const Graph& graph, const std::vector<Layer>& layers);

/// For each node, whether one of the tensors depends on it.
std::vector<bool> nodes_behind(const Graph& graph, const std::vector<std::string>& tensors);

}  // namespace kiln::quantize
