#pragma once

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

/// Averages the windows of a channels-first `x` that the node's attributes describe.
Expr average_pool(const Node& node, const Expr& x);

}  // namespace kiln::onnx_frontend
