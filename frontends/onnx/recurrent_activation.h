#pragma once

#include <functional>
#include <string>
#include <vector>

#include "frontends/onnx/converter.h"

namespace kiln::onnx_frontend {

using Activation = std::function<Expr(Builder&, const Expr&)>;

/// The activations of an RNN, GRU or LSTM: one for each of `defaults`, for each direction in turn.
std::vector<Activation> read_activations(const Node& node, const std::vector<std::string>& defaults, int directions);

/// Limits `x` to [low, high].
Expr clip_to(Builder& b, const Expr& x, double low, double high);

}  // namespace kiln::onnx_frontend
