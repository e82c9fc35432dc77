#pragma once
// From ranges and float weights to the numbers that a QDQ model holds.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/quantize/calibration.h"

namespace kiln::quantize {

/// value = (level - zero) * step, for uint8 levels.
struct Scale {
  float step = 1;
  uint8_t zero = 0;
  auto operator<=>(const Scale&) const = default;
};
using Scales = std::map<std::string, Scale>;

/// For each tensor that the plan quantizes.
Scales choose_scales(const Graph& graph, const Plan& plan, const Calibration& calibration, Method method);

struct IntegerLayer {
  /// One for each index of Layer::output_axis, or one for all. Zero is level 0.
  std::vector<float> steps;
  std::vector<int8_t> weights;
  /// One for each output channel; empty for a MatMul that has none.
  std::vector<float> bias;

  /// Channels of different groups of a ConvTranspose share a step.
  [[nodiscard]] float step(int64_t channel) const { return steps[channel % steps.size()]; }
};

/// With `input`, the errors within a convolution's window are made to cancel, and the bias takes back the mean error
/// that is left in each channel.
IntegerLayer quantize_layer(const Layer& layer, Scale input_scale, bool per_channel, const LayerInput* input);

}  // namespace kiln::quantize
