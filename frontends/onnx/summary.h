#pragma once
// A model's graph as plain text, for reports. It needs no converter, so it exists for a model that does not compile.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "frontends/onnx/import.h"

namespace kiln::onnx_frontend {

struct NodeSummary {
  std::string name, op;
  /// With what its subgraphs read from around them.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::pair<std::string, std::string>> attributes;
  /// The module and line that it was exported from, where known.
  std::string origin;
};

struct GraphSummary {
  /// Each after those that it reads from.
  std::vector<NodeSummary> nodes;
  /// The shapes of the initializers that are read.
  std::map<std::string, Ints> weights;
  std::vector<std::string> inputs, outputs;
};

/// The part between these tensors, as in ImportOptions. Throws an Error if they, or the graph's own, are not defined.
GraphSummary summarize(const ModelFile& file, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs);

}  // namespace kiln::onnx_frontend
