#pragma once
// Edits a graph so that it reads blocks in place of float matrices.

#include <string>
#include <unordered_map>

#include "tools/quantize/weights/uses.h"

namespace kiln::quantize {

inline constexpr const char* kMicrosoftDomain = "com.microsoft";

/// What a node is to read instead: initializers of the main graph.
struct Replacement {
  /// As [rows, blocks, bytes] and [rows, blocks].
  std::string codes, scales;
  int bits = 0;
  int64_t rows = 0, depth = 0;
  DType dtype = DType::kF32;
};

struct Rewrite {
  std::unordered_map<const Node*, Replacement> replacements;
  bool rounds_activations = true;
  int opset = 0;
};

/// MatMul and Gemm become MatMulNBits, and Gather becomes GatherBlockQuantized, in subgraphs too.
void replace_nodes(pb::GraphProto& graph, const Rewrite& rewrite, Names& names);

/// Puts the nodes in order, and removes those, and the initializers, that no output needs. Throws an Error for a graph
/// with a cycle, or with a tensor that is defined twice or not at all.
void prune(pb::GraphProto& graph);

}  // namespace kiln::quantize
