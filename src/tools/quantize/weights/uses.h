#pragma once
// Finds the nodes that read constant matrices.

#include <cstdint>
#include <string>
#include <vector>

#include "tools/quantize/nodes.h"

namespace kiln::quantize {

/// A node's operand that is a float constant, perhaps after Identity, Cast and Transpose nodes.
struct Use {
  const Node* node = nullptr;
  const pb::TensorProto* tensor = nullptr;
  /// As the node sees it.
  DType dtype = DType::kF32;
  /// Whether the tensor's columns are the rows of its Matrix.
  bool is_transposed = false;
  /// Why the node cannot take it in blocks; empty if it can.
  std::string obstacle;

  [[nodiscard]] bool is_lookup() const { return is(*node, {"Gather"}); }
  [[nodiscard]] int64_t rows() const { return tensor->dims(is_transposed ? 1 : 0); }
  [[nodiscard]] int64_t depth() const { return tensor->dims(is_transposed ? 0 : 1); }
};

/// In the graph and its subgraphs, whose nodes must be in order. Of the operands with an obstacle, only those that are
/// large enough to be a layer's weights are given.
std::vector<Use> find_uses(const pb::GraphProto& graph);

}  // namespace kiln::quantize
