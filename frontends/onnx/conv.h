#pragma once

#include "frontends/onnx/window.h"

namespace kiln::onnx_frontend {

/// The node's attribute `group`.
int64_t read_groups(const Node& node);
/// The spatial sizes of the weight `w`, checked against the rank of `x` and against kernel_shape.
Shape read_taps(const Node& node, const Expr& x, const Expr& w);
/// The input `index`, checked to have one value for each of `channels`; null if there is none.
Expr read_bias(const Node& node, int index, const Dim& channels);

/// Convolves as the node's attributes say. `bias` may be null. With a `zero` point, it is an integer_conv.
Expr convolve(const Node& node, const Expr& x, const Expr& w, const Expr& bias, const Expr& zero = {});

}  // namespace kiln::onnx_frontend
