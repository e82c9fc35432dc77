#pragma once

#include "frontends/onnx/import.h"

namespace kiln::onnx_frontend {

/// The part between these tensors, as in ImportOptions. Throws an Error if they, or the graph's own, are not defined.
/// It needs no converter, so it works for a model that does not compile.
GraphSummary summarize(const ModelFile& file, const std::vector<std::string>& inputs,
                       const std::vector<std::string>& outputs);

}  // namespace kiln::onnx_frontend
