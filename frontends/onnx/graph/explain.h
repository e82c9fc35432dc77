#pragma once

#include "frontends/onnx/graph/importer.h"

namespace kiln::onnx_frontend {

/// Adds to a converter's error the node, where it was exported from, its operands, the nodes that made each of their
/// sizes that the message quotes, and a remedy if it has none.
Error explain(Error fault, const Node::State& node, const Span& span);

}  // namespace kiln::onnx_frontend
