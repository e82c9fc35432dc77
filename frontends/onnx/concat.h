#pragma once
// Concatenation as ONNX Runtime and PyTorch read it: a part that is empty along the axis is skipped, whatever its other
// sizes are. Loops rely on that when they append to a tensor that starts as [0, 0].

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

/// `axis` counts from the start. If every part is empty, the result has the shape of the first.
Expr concat_skipping_empty(Builder& b, std::vector<Expr> parts, int axis);
/// The same for a node's own operands, whose other sizes usually agree.
Expr concatenate(const Node& node, std::vector<Expr> parts, int axis);

}  // namespace kiln::onnx_frontend
