#pragma once

#include <string>
#include <vector>

#include "frontends/onnx/import.h"

namespace kiln::onnx_frontend {

struct Cut {
  /// What it leaves out, such as "the decoding of boxes".
  std::string before;
  std::vector<std::string> tensors;
};

/// Where a detector's learned layers end, and where its non-maximum suppression starts, in that order. Empty for any
/// other model, and for a broken graph.
std::vector<Cut> post_processing_cuts(const ModelFile& file);

/// "--outputs a,b", quoted so that it can be pasted into a shell.
std::string outputs_flag(const std::vector<std::string>& tensors);

}  // namespace kiln::onnx_frontend
