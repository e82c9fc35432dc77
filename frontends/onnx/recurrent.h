#pragma once

#include "frontends/onnx/converter.h"
#include "ir/compose/recurrent.h"

namespace kiln::onnx_frontend {

/// The attributes and the first eight inputs of an LSTM. With `gates_last`, the node has W and R transposed.
Recurrent read_lstm(const Node& node, bool gates_last);

}  // namespace kiln::onnx_frontend
