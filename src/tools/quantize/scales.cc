#include "tools/quantize/scales.h"

#include <cmath>
#include <limits>

namespace kiln::quantize {
namespace {

constexpr float kHighestWeight = 127, kHighestLevel = 255;
/// Without VNNI, ONNX Runtime and OpenVINO add pairs of products in 16 bits, which saturate. Inner tensors seldom come
/// near level 255, but a picture's bright parts do, so a layer that reads one gets weights for which no pair overflows.
constexpr float kHighestPictureWeight = 64;
constexpr int64_t kMostPictureChannels = 4;
/// The product of two steps must be a normal float.
constexpr float kSmallestStep = 1e-15F;
/// Leaves the other half of an int32 to the sum.
constexpr float kHighestBias = 0x1p30F;
/// An input of a Concat that has other readers takes the Concat's scale if that is at most this much coarser, which
/// costs about as much as rounding twice.
constexpr float kTolerableWidening = 1.5F;

float extent(Range range) { return range.high - range.low; }

Scale scale_of(Range range) {
  if (extent(range) == 0) range.high = 1;  // The data never reached it.
  const float step = std::max(extent(range) / kHighestLevel, kSmallestStep);
  return {step, static_cast<uint8_t>(std::clamp(std::nearbyint(-range.low / step), 0.0F, kHighestLevel))};
}

/// Beyond these values, the one activation that reads the tensor is constant, or within a level of it.
Range distinguished_by_reader(const Graph& graph, const std::string& name) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity(), kSigmoidReach = 7, kHardSwishReach = 3;
  const Tensor& tensor = graph[name];
  const Node* first = tensor.readers.empty() || tensor.is_output ? nullptr : graph.nodes[tensor.readers.front()];
  if (first != nullptr && tensor.readers.size() == 1) {
    if (is(*first, {"Sigmoid"})) return {-kSigmoidReach, kSigmoidReach};
    if (is(*first, {"HardSwish"})) return {-kHardSwishReach, kInfinity};
  }
  if (first != nullptr && tensor.readers.size() == 2 && is(*first, {"Sigmoid"})) {
    const int second = tensor.readers.back();
    if (graph.only_reader(first->output(0)) == second && is(*graph.nodes[second], {"Mul"}))
      return {-kSigmoidReach, kInfinity};
  }
  return {-kInfinity, kInfinity};
}

/// For each tap of a convolution's window, the share of the outputs for which it falls on the input and not on padding.
std::vector<double> tap_shares(const Layer& layer, const Ints& input_shape) {
  std::vector<double> shares{1};
  const size_t rank = layer.is_convolution() && !input_shape.empty() ? layer.shape.size() - 2 : 0;
  const auto attribute = [&](std::string_view name, size_t index, int64_t otherwise) {
    return ints_attribute(layer.node, name, Ints(2 * rank, otherwise)).at(index);
  };
  const std::string padding = string_attribute(layer.node, "auto_pad", "NOTSET");
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = input_shape[axis + 2], window = layer.shape[axis + 2];
    const int64_t stride = attribute("strides", axis, 1), dilation = attribute("dilations", axis, 1);
    const int64_t reach = (window - 1) * dilation + 1;
    int64_t before = attribute("pads", axis, 0), padded = before + attribute("pads", rank + axis, 0);
    if (padding.starts_with("SAME")) {
      padded = std::max<int64_t>((size - 1) / stride * stride + reach - size, 0);
      before = (padded + (padding == "SAME_LOWER" ? 1 : 0)) / 2;
    }
    const int64_t outputs = std::max<int64_t>((size + padded - reach) / stride + 1, 1);
    std::vector<double> along(window);
    for (int64_t tap = 0; tap < window; ++tap) {
      for (int64_t output = 0; output < outputs; ++output) {
        const int64_t at = output * stride + tap * dilation - before;
        along[tap] += at >= 0 && at < size ? 1.0 / static_cast<double>(outputs) : 0;
      }
    }
    if (is(layer.node, {"ConvTranspose"})) std::ranges::fill(along, 1.0 / static_cast<double>(stride));
    std::vector<double> product;
    for (const double outer : shares) {
      for (const double inner : along) product.push_back(outer * inner);
    }
    shares = std::move(product);
  }
  shares.resize(layer.taps());
  return shares;
}

float highest_weight(const Layer& layer) {
  const bool reads_picture =
      is(layer.node, {"Conv"}) && layer.groups() == 1 && layer.input_channels() <= kMostPictureChannels;
  return reads_picture ? kHighestPictureWeight : kHighestWeight;
}

/// Neighbouring pixels are alike, so what a window's errors do is mostly what their sum does. This brings the sum
/// within half a step, by rounding the closest calls the other way.
void balance_window(std::span<const float> exact, std::span<float> levels, float highest) {
  float excess = 0;
  for (size_t tap = 0; tap < exact.size(); ++tap) excess += levels[tap] - exact[tap];
  const float direction = excess > 0 ? 1 : -1;
  for (excess *= direction; excess > 0.5F; excess -= 1) {
    float* furthest = nullptr;
    float most = 0;
    for (size_t tap = 0; tap < exact.size(); ++tap) {
      const float overshoot = (levels[tap] - exact[tap]) * direction;
      if (overshoot <= most || std::abs(levels[tap] - direction) > highest) continue;
      most = overshoot;
      furthest = &levels[tap];
    }
    if (furthest == nullptr) return;
    *furthest -= direction;
  }
}

std::vector<float> weight_steps(const Layer& layer, Scale input_scale, bool per_channel) {
  std::vector<float> steps(per_channel ? layer.shape[layer.output_axis()] : 1, kSmallestStep);
  const auto raise = [&](size_t channel, float step) {
    steps[channel % steps.size()] = std::max(steps[channel % steps.size()], step);
  };
  const int64_t taps = layer.taps();
  const float highest = highest_weight(layer);
  layer.for_each_window([&](int64_t first, int64_t channel, int64_t /*input*/) {
    float largest = 0;
    for (int64_t tap = 0; tap < taps; ++tap) largest = std::max(largest, std::abs(layer.weights[first + tap]));
    raise(channel, largest / highest);
  });
  // A channel that training has switched off has tiny weights, in whose steps its bias would overflow.
  for (size_t c = 0; c < layer.bias.size(); ++c) raise(c, std::abs(layer.bias[c]) / input_scale.step / kHighestBias);
  return steps;
}

}  // namespace

Scales choose_scales(const Graph& graph, const Plan& plan, const Calibration& calibration, Method method) {
  // A tensor that moves made has the range of the one that they started from, its owner.
  std::map<std::string, std::string> owners;
  std::map<std::string, Range> ranges;
  for (const std::string& name : plan.quantized) {
    const Range seen = calibration.ranges.at(name)[static_cast<size_t>(method)],
                useful = distinguished_by_reader(graph, name);
    owners[name] = name;
    ranges[name] = {std::max(seen.low, useful.low), std::min(seen.high, useful.high)};
  }
  std::vector<const Node*> concats;
  std::map<std::string, int> uses;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = *graph.nodes[index];
    if (plan.roles[index] == Role::kMove) {
      for (const std::string& name : node.output()) owners[name] = owners.at(node.input(0));
      continue;
    }
    for (const std::string& name : graph.reads[index]) {
      if (plan.quantized.contains(name) && !is(node, {"Shape", "Size"})) ++uses[owners.at(name)];
    }
    if (plan.roles[index] != Role::kCombine || !is(node, {"Concat"})) continue;
    concats.push_back(&node);
    Range all;
    for (const std::string& name : node.input()) {
      const Range part = ranges.at(owners.at(name));
      all = {std::min(all.low, part.low), std::max(all.high, part.high)};
    }
    ranges[node.output(0)] = all;
  }
  // With one scale for its inputs and output, a Concat moves no data.
  std::set<std::string> settled;
  for (auto concat = concats.rbegin(); concat != concats.rend(); ++concat) {
    const Range all = ranges.at((*concat)->output(0));
    for (const std::string& name : (*concat)->input()) {
      const std::string& owner = owners.at(name);
      const bool is_cheap = uses[owner] == 1 || extent(all) <= kTolerableWidening * extent(ranges.at(owner));
      if (is_cheap && settled.insert(owner).second) ranges[owner] = all;
    }
  }
  Scales scales;
  for (const std::string& name : plan.quantized) scales[name] = scale_of(ranges.at(owners.at(name)));
  return scales;
}

IntegerLayer quantize_layer(const Layer& layer, Scale input_scale, bool per_channel, const LayerInput* input) {
  IntegerLayer result{weight_steps(layer, input_scale, per_channel), std::vector<int8_t>(layer.weights.size()),
                      layer.bias};
  const std::vector<double> shares = tap_shares(layer, input != nullptr ? input->shape : Ints());
  std::vector<double> drift(layer.output_channels());
  const float highest = highest_weight(layer);
  const bool balances = input != nullptr && is(layer.node, {"Conv"});
  std::vector<float> exact(shares.size()), levels(shares.size());
  layer.for_each_window([&](int64_t first, int64_t channel, int64_t input_channel) {
    const float step = result.step(channel);
    for (size_t tap = 0; tap < exact.size(); ++tap) {
      exact[tap] = layer.weights[first + tap] / step;
      levels[tap] = std::clamp(std::nearbyint(exact[tap]), -highest, highest);
    }
    if (balances) balance_window(exact, levels, highest);
    for (size_t tap = 0; tap < exact.size(); ++tap) {
      result.weights[first + tap] = static_cast<int8_t>(levels[tap]);
      if (input != nullptr)
        drift[channel] += (levels[tap] - exact[tap]) * step * shares[tap] * input->means[input_channel];
    }
  });
  if (layer.is_convolution()) result.bias.resize(drift.size());
  for (size_t c = 0; c < result.bias.size(); ++c) result.bias[c] -= static_cast<float>(drift[c]);
  return result;
}

}  // namespace kiln::quantize
