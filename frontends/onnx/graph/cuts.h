#pragma once
// The names at which a user cuts a graph.

#include <string>
#include <string_view>
#include <vector>

#include "frontends/onnx/graph/plan.h"

namespace kiln::onnx_frontend {

Names without_repeats(const Names& names);

/// The graph's tensors that `cuts` name. Throws an Error about `option`, with the nearest names, for any other.
Names checked_cuts(const pb::GraphProto& graph, const std::vector<std::string>& cuts, std::string_view option);

}  // namespace kiln::onnx_frontend
