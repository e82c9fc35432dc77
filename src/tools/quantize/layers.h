#pragma once

#include <string>
#include <vector>

#include "tools/quantize/graph.h"

namespace kiln::quantize {

/// A Conv, ConvTranspose, Gemm or MatMul of float32 data with constant weights. The batch norms and constant scales and
/// shifts that follow it are folded in, since its integer result is rounded only after those.
struct Layer {
  int index = 0;
  /// Without Gemm's alpha and beta.
  Node node;
  /// The nodes that it now stands for too, and the output of the last.
  std::vector<int> folded;
  std::string output;

  Ints shape;
  std::vector<float> weights;
  /// One for each output channel; empty if there is none.
  std::vector<float> bias;

  [[nodiscard]] const std::string& input() const { return node.input(0); }
  [[nodiscard]] bool is_convolution() const { return is(node, {"Conv", "ConvTranspose"}); }
  [[nodiscard]] int64_t groups() const { return int_attribute(node, "group", 1); }
  /// The axis of the weights that runs along the output's channels, within a group for a ConvTranspose.
  [[nodiscard]] int output_axis() const;
  [[nodiscard]] int64_t output_channels() const;
  [[nodiscard]] int64_t input_channels() const;
  /// The axis of the input that is summed over; negative from the end.
  [[nodiscard]] int input_axis() const;
  /// The size of a convolution's window, or 1.
  [[nodiscard]] int64_t taps() const;

  /// Calls visit(first, output_channel, input_channel) for each run of `taps()` weights.
  template <typename Visitor>
  void for_each_window(Visitor visit) const {
    const bool is_output_first = output_axis() == 0;
    const int64_t run = taps(), rows_in_group = shape[0] / groups();
    for (int64_t row = 0; row < shape[0]; ++row) {
      const int64_t group_start = row / rows_in_group * shape[1];
      for (int64_t column = 0; column < shape[1]; ++column) {
        const int64_t other = group_start + column;
        visit((row * shape[1] + column) * run, is_output_first ? row : other, is_output_first ? other : row);
      }
    }
  }
};

bool is_layer_operator(const Node& node);

/// In the order of the nodes.
std::vector<Layer> find_layers(const Graph& graph);

}  // namespace kiln::quantize
