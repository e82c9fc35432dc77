#pragma once
// A model's graph as its file has it, in plain text. A frontend gives this to reports.

#include <map>
#include <string>
#include <vector>

#include "ir/type.h"

namespace kiln {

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

/// Such as "f32[2, 3]", by the tensor's name.
using TensorTypes = std::map<std::string, std::string>;

}  // namespace kiln
