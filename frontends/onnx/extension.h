#pragma once
// What a plugin's converter needs of the importer, beyond converter.h.

#include <string>
#include <vector>

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

std::vector<std::string> attribute_names(const Node& node);

/// Converts the node as if there were no plugins. An output that it does not give is null.
std::vector<Expr> convert_standard(const Node& node);

}  // namespace kiln::onnx_frontend
