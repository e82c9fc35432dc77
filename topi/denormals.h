#pragma once
// Trained models have denormal weights, and on some CPUs each product with one takes over a hundred cycles.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

namespace kiln::topi {

/// Whether the weights are so small that a denormal among them could matter.
inline bool are_all_tiny(std::span<const float> weights) {
  return std::ranges::all_of(weights, [](float weight) { return std::abs(weight) < 0x1p-64F; });
}

/// Makes the denormals 0, unless they could matter.
inline void flush_denormals(std::span<float> weights) {
  if (are_all_tiny(weights)) return;
  for (float& weight : weights) weight = std::abs(weight) < std::numeric_limits<float>::min() ? 0 : weight;
}

}  // namespace kiln::topi
