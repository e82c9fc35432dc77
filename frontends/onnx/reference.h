#pragma once

#include <string>

namespace kiln::onnx_frontend {

/// The text of docs/reference/onnx-operators.md, in Markdown: every operator of ONNX, and how far it is supported.
std::string operator_reference();

}  // namespace kiln::onnx_frontend
