#pragma once

#include <optional>
#include <vector>

#include "ir/rewrite.h"

namespace kiln {

/// Float weights that are integers times a scale for each output channel.
struct QuantizedWeights {
  /// A constant, as the integer products take it.
  Expr integers;
  /// One for each output channel, or one for all.
  std::vector<float> scales;
};

/// Sees whether `weights` is a dequantized constant, perhaps rearranged, whose scale varies only along `channel_axis`.
std::optional<QuantizedWeights> find_quantized_weights(const Expr& weights, int channel_axis, const Rewriter& rewriter);

}  // namespace kiln
