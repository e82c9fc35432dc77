#include "frontends/onnx/conv.h"

#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"

namespace kiln::onnx_frontend {

int64_t read_groups(const Node& node) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1 || groups > Dim::kMaxExtent) {
    throw error("group is {}, but must be a positive divisor of the channels", groups)
        .help("use 1 for an ordinary convolution");
  }
  return groups;
}

Shape read_taps(const Node& node, const Expr& x, const Expr& w) {
  const size_t rank = spatial_sizes(x).size();
  if (w.rank() != x.rank()) {
    throw error("the input {} has rank {}, but the weight {} has rank {}", x.type(), x.rank(), w.type(), w.rank())
        .help("give an input of the weight's rank, with its batch and channel axes");
  }
  Shape taps = spatial_sizes(w);
  if (node.integers("kernel_shape").empty()) return taps;
  const Ints stated = read_window_list(node, "kernel_shape", rank, 1);
  for (size_t i = 0; i < rank; ++i) {
    node.builder().require(equal(taps[i], stated[i]), "kernel_shape says {} where the weight has {} taps",
                           {stated[i], taps[i]}, "correct kernel_shape, or leave it out");
    taps[i] = stated[i];
  }
  return taps;
}

Expr read_bias(const Node& node, int index, const Dim& channels) {
  if (!node.has_input(index)) return {};
  Expr bias = node.input(index);
  expect_rank(bias.type(), 1, "the bias");
  node.builder().require(equal(bias.dim(0), channels), "the bias has {} values for {} output channels",
                         {bias.dim(0), channels}, "give one value for each output channel");
  return bias;
}

ConvAttrs conv_attrs(const Window& window, int64_t groups) {
  ConvAttrs attrs;
  attrs.strides = window.strides;
  attrs.dilations = window.dilations;
  attrs.before = window.before;
  attrs.after = window.after;
  attrs.groups = groups;
  return attrs;
}

Expr convolve(const Node& node, const Expr& x, const Expr& w, const Expr& bias) {
  Builder& b = node.builder();
  const Shape taps = read_taps(node, x, w);
  const Window window = read_window(node, taps, spatial_sizes(x)).for_image();
  Expr y = b.call("conv", {to_image(b, x), with_two_spatial_axes(b, w)}, conv_attrs(window, read_groups(node)));
  if (bias) y = op::add(b, y, bias);
  return from_image(b, y, x.rank());
}

namespace {

Expr convert_conv(Node& node) {
  const Expr w = node.input(1);
  expect_rank_at_least(w.type(), 3, "the weight");
  return convolve(node, node.input(0), w, read_bias(node, 2, w.dim(0)));
}

KILN_ONNX_CONVERTER("Conv", convert_conv);

}  // namespace
}  // namespace kiln::onnx_frontend
