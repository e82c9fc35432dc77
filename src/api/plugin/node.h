#pragma once

#include <vector>

#include "frontends/onnx/converter.h"
#include "kiln/plugin.h"

namespace kiln {

/// Runs a plugin's converter as one of the frontend's.
std::vector<Expr> run_converter(const Converters::Convert& convert, onnx_frontend::Node& node);

}  // namespace kiln
