#include "frontends/onnx/conv.h"

#include "frontends/onnx/graph/cases.h"
#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// Keeps the number of calls that one node becomes small.
constexpr int64_t kMostPlanes = 16;

template <typename Items>
Items all_but_first(const Items& items) {
  return Items(items.begin() + 1, items.end());
}

/// A 3D convolution is a sum of 2D ones, one for each plane of the kernel, with the depth as part of the batch. Those
/// run on the tuned kernels.
Expr convolve_by_planes(Builder& b, const Expr& x, const Expr& w, const Window& window, int64_t groups) {
  const Window plane = {all_but_first(window.taps), all_but_first(window.strides), all_but_first(window.dilations),
                        all_but_first(window.before), all_but_first(window.after)};
  const Dim depth = count_windows(b, x.dim(1), window.before[0] + window.after[0], window.span(0), window.strides[0]);
  const Expr padded =
      op::pad(b, x, {0, window.before[0], 0, 0, 0}, {0, window.after[0], 0, 0, 0}, Expr::scalar(x.dtype(), 0));
  Expr sum;
  for (int64_t tap = 0; tap < window.taps[0].value(); ++tap) {
    const Expr slices = op::slice_axis(b, padded, 1, tap * window.dilations[0], depth, window.strides[0]);
    const Expr images = op::reshape(b, slices, {x.dim(0) * depth, x.dim(2), x.dim(3), x.dim(4)});
    const Expr filters = op::squeeze(b, op::slice_axis(b, w, 2, tap, 1), 2);
    const Expr term = b.call("conv", {images, filters}, conv_attrs(plane, groups));
    sum = sum ? op::add(b, term, sum) : term;
  }
  return op::reshape(b, sum, {x.dim(0), depth, sum.dim(1), sum.dim(2), sum.dim(3)});
}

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

ConvAttrs conv_attrs(const Window& window, int64_t groups) {
  ConvAttrs attrs;
  attrs.strides = window.strides;
  attrs.dilations = window.dilations;
  attrs.before = window.before;
  attrs.after = window.after;
  attrs.groups = groups;
  return attrs;
}

Expr convolve_image(Builder& b, const Expr& image, const Expr& w, const Window& window, int64_t groups) {
  if (window.rank() == 3 && w.dtype() == DType::kF32 && is_static(w.shape()) && w.dim(2).value() <= kMostPlanes) {
    return convolve_by_planes(b, image, w, window, groups);
  }
  return b.call("conv", {image, w}, conv_attrs(window, groups));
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

KILN_ONNX_CONVERTER("Conv", convert_conv);

}  // namespace
}  // namespace kiln::onnx_frontend
