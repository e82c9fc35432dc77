#pragma once

#include <cstdint>

namespace kiln::onnx_frontend {

/// How deep subgraphs and function calls may lie in one another. Everything that walks a body recurses this far.
inline constexpr int kMaxNesting = 256;
/// How many nodes a model may have once its functions are expanded.
inline constexpr int64_t kMaxNodes = 2'000'000;
/// How many cases of its ranks a model is compiled for. A small one gets more, up to a total of nodes.
inline constexpr int kMaxCases = 16, kMaxCasesOfSmallModel = 64, kNodesInAllCases = 2048;
/// Protobuf's limit. External data does not count.
inline constexpr int64_t kMaxFileBytes = 2'147'483'647;
/// The most that a sparse tensor may take once its zeros are filled in.
inline constexpr int64_t kMaxSparseBytes = int64_t{1} << 31;

}  // namespace kiln::onnx_frontend
