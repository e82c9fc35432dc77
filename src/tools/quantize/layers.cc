#include "tools/quantize/layers.h"

#include <cmath>
#include <optional>

namespace kiln::quantize {
namespace {

/// y = x * scale + shift, for each channel.
struct Affine {
  std::vector<double> scale, shift;
};

/// The constant's values for each index of `axis`, if it is the same along the other axes of a tensor of that rank.
std::optional<std::vector<double>> per_channel(const Tensor& tensor, int rank, int axis, int64_t channels) {
  if (!tensor.is_float_constant() || tensor.value.rank() > rank) return std::nullopt;
  const Ints shape = to_ints(tensor.value.shape());
  for (int at = 0; at < std::ssize(shape); ++at) {
    if (shape[at] != 1 && (at + rank - std::ssize(shape) != axis || shape[at] != channels)) return std::nullopt;
  }
  std::vector<double> values = tensor.value.to_doubles();
  values.resize(channels, values.front());
  return values;
}

std::optional<Affine> batch_norm_affine(const Graph& graph, const Node& node, int64_t channels) {
  const auto is_named = [](const std::string& name) { return !name.empty(); };
  if (std::ranges::count_if(node.output(), is_named) > 1 || int_attribute(node, "training_mode", 0) != 0)
    return std::nullopt;
  std::vector<std::vector<double>> parameters;
  for (int i = 1; i < node.input_size(); ++i) {
    const auto values = per_channel(graph[node.input(i)], 1, 0, channels);
    if (!values) return std::nullopt;
    parameters.push_back(*values);
  }
  Affine affine{parameters[0], parameters[1]};
  const double epsilon = float_attribute(node, "epsilon", 1e-5F);
  for (int64_t c = 0; c < channels; ++c) {
    affine.scale[c] /= std::sqrt(parameters[3][c] + epsilon);
    affine.shift[c] -= parameters[2][c] * affine.scale[c];
  }
  return affine;
}

std::optional<Affine> affine_of(const Graph& graph, const Node& node, const Layer& layer) {
  const int64_t channels = layer.output_channels();
  const int rank = graph[layer.output].value.rank();
  const int axis = layer.is_convolution() ? 1 : rank - 1;
  if (is(node, {"BatchNormalization"}) && axis == 1) return batch_norm_affine(graph, node, channels);
  if (!is(node, {"Add", "Mul"})) return std::nullopt;
  const auto values = per_channel(graph[node.input(node.input(0) == layer.output ? 1 : 0)], rank, axis, channels);
  if (!values) return std::nullopt;
  return is(node, {"Add"}) ? Affine{std::vector<double>(channels, 1), *values}
                           : Affine{*values, std::vector<double>(channels)};
}

void apply(const Affine& affine, Layer& layer) {
  const int64_t taps = layer.taps();
  layer.for_each_window([&](int64_t first, int64_t channel, int64_t /*input*/) {
    for (float& weight : std::span(layer.weights).subspan(first, taps))
      weight = static_cast<float>(weight * affine.scale[channel]);
  });
  layer.bias.resize(affine.shift.size());
  for (size_t c = 0; c < layer.bias.size(); ++c)
    layer.bias[c] = static_cast<float>(layer.bias[c] * affine.scale[c] + affine.shift[c]);
}

void fold_followers(const Graph& graph, Layer& layer) {
  for (int next = 0; (next = graph.only_reader(layer.output)) >= 0;) {
    const std::optional<Affine> affine = affine_of(graph, *graph.nodes[next], layer);
    if (!affine) return;
    apply(*affine, layer);
    layer.folded.push_back(next);
    layer.output = graph.nodes[next]->output(0);
  }
}

std::optional<Layer> read_layer(const Graph& graph, int index) {
  const Node& node = *graph.nodes[index];
  if (!is_layer_operator(node) || !graph[node.input(0)].is_float_data()) return std::nullopt;
  const Tensor& weights = graph[node.input(1)];
  if (!weights.is_float_constant() || weights.value.elements<float>().empty()) return std::nullopt;
  const std::span<const float> elements = weights.value.elements<float>();
  Layer layer{.index = index,
              .node = node,
              .output = node.output(0),
              .shape = to_ints(weights.value.shape()),
              .weights = {elements.begin(), elements.end()}};
  if (!layer.is_convolution() && layer.shape.size() != 2) return std::nullopt;

  const int64_t channels = layer.output_channels();
  const bool has_bias = !input_of(node, 2).empty();
  if (has_bias || is(node, {"Gemm"})) {
    auto bias = has_bias ? per_channel(graph[node.input(2)], 2, 1, channels) : std::vector<double>(channels);
    if (!bias) return std::nullopt;
    for (double& value : *bias) value *= float_attribute(node, "beta", 1);
    apply({std::vector<double>(channels, float_attribute(node, "alpha", 1)), *bias}, layer);
    remove_attribute(layer.node, "alpha");
    remove_attribute(layer.node, "beta");
  }
  fold_followers(graph, layer);
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(layer.weights, is_finite) || !std::ranges::all_of(layer.bias, is_finite))
    return std::nullopt;
  return layer;
}

}  // namespace

int Layer::output_axis() const { return is(node, {"Conv"}) || int_attribute(node, "transB", 0) != 0 ? 0 : 1; }

int64_t Layer::output_channels() const { return output_axis() == 0 ? shape[0] : shape[1] * groups(); }

int64_t Layer::input_channels() const { return output_axis() == 0 ? shape[1] * groups() : shape[0]; }

int Layer::input_axis() const { return is_convolution() ? 1 : int_attribute(node, "transA", 0) != 0 ? 0 : -1; }

int64_t Layer::taps() const { return std::ssize(weights) / (shape[0] * shape[1]); }

bool is_layer_operator(const Node& node) { return is(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"}); }

std::vector<Layer> find_layers(const Graph& graph) {
  std::vector<Layer> layers;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (std::optional<Layer> layer = read_layer(graph, index)) layers.push_back(std::move(*layer));
  }
  return layers;
}

}  // namespace kiln::quantize
