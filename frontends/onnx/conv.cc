#include "frontends/onnx/conv.h"

#include "frontends/onnx/graph/cases.h"
#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// A kernel reads the image even for a tap in the padding, so an axis that may be empty, and has padding enough for a
/// window, is padded beforehand. `filler` has rank 0.
Expr pad_empty_axes(const Node& node, const Expr& image, const Expr& filler, Window& window) {
  Shape before(image.rank());
  Shape after(image.rank());
  for (int i = 0; i < window.rank(); ++i) {
    if (!less_equal(window.span(i), window.before[i] + window.after[i]).is(1)) continue;
    if (usually(node, less(0, image.dim(i + 1)), "the input is not empty")) continue;
    std::swap(before[i + 1], window.before[i]);
    std::swap(after[i + 1], window.after[i]);
  }
  return op::pad(node.builder(), image, std::move(before), std::move(after), filler);
}

}  // namespace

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

Expr convolve(const Node& node, const Expr& x, const Expr& w, const Expr& bias, const Expr& zero) {
  Builder& b = node.builder();
  const Shape taps = read_taps(node, x, w);
  Window window = read_window(node, taps, spatial_sizes(x)).for_image();
  const Expr image = pad_empty_axes(node, to_image(b, x), zero ? zero : Expr::scalar(x.dtype(), 0), window);
  const Expr filters = with_two_spatial_axes(b, w);
  Expr y = zero ? b.call("integer_conv", {image, filters, zero}, conv_attrs(window, read_groups(node)))
                : convolve_image(b, image, filters, window, read_groups(node));
  if (bias) y = op::add(b, y, bias);
  return from_image(b, y, x.rank());
}

namespace {

Expr convert_conv(Node& node) {
  const Expr w = node.input(1);
  expect_rank_at_least(w.type(), 3, "the weight");
  return convolve(node, node.input(0), w, read_bias(node, 2, w.dim(0)));
}

/// `before` and `after` say how much is cut from the whole result.
Window read_transposed_window(const Node& node, const Shape& taps, const Shape& sizes) {
  Window window = read_explicit_window(node, taps);
  const AutoPad auto_pad = read_auto_pad(node);
  const bool same = auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower;
  const Ints extra = read_window_list(node, "output_padding", sizes.size(), 0);
  Ints wanted;
  if (const size_t stated = node.integers("output_shape").size(); stated > 0) {
    // Old versions of PyTorch and Caffe2 write N and C too.
    wanted = read_window_list(node, "output_shape", stated == sizes.size() + 2 ? stated : sizes.size(), 0);
    wanted.erase(wanted.begin(), wanted.end() - window.rank());
  }
  for (int i = 0; i < window.rank(); ++i) {
    if (same || !wanted.empty()) {
      const Dim size = wanted.empty() ? sizes[i] * window.strides[i] : Dim(wanted[i]);
      const Dim total = (sizes[i] - 1) * window.strides[i] + window.span(i) + extra[i] - size;
      window.before[i] = floor_div(max(total, 0) + (auto_pad == AutoPad::kSameUpper ? 0 : 1), 2);
      window.after[i] = total - window.before[i];
    } else if (auto_pad == AutoPad::kValid) {
      window.before[i] = window.after[i] = 0;
    }
    window.after[i] = window.after[i] - extra[i];
  }
  return window;
}

Expr convert_conv_transpose(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Shape taps = read_taps(node, x, node.input(1));
  const Window window = read_transposed_window(node, taps, spatial_sizes(x)).for_image();
  const Expr w = with_two_spatial_axes(b, node.input(1));
  const int64_t groups = read_groups(node);
  b.require(equal(x.dim(1), w.dim(0)), "the input has {} channels, but the weight is for {}", {x.dim(1), w.dim(0)},
            "give an input with the weight's channels on axis 1, or export again with a weight that fits");
  b.require(equal(floor_mod(w.dim(0), groups), 0), "{} channels do not divide into {} groups", {w.dim(0), groups},
            "choose a group that divides the channels");
  const Expr bias = read_bias(node, 2, w.dim(1) * groups);
  return from_image(b, convolve_image_transposed(b, to_image(b, x), w, bias, window, groups), x.rank());
}

KILN_ONNX_CONVERTER("Conv", convert_conv);
KILN_ONNX_CONVERTER("ConvTranspose", convert_conv_transpose);

}  // namespace
}  // namespace kiln::onnx_frontend
