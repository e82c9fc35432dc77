// Convolutions, pools and matrix products.
#include <algorithm>

#include "frontends/tflite/converter.h"
#include "ir/compose/conv.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

using compose::Window;

/// Keeps a window's index arithmetic within the 32 bits that kernels use.
constexpr int64_t kLargestWindowValue = 1 << 15;

Shape image_sizes(const Expr& image) { return axes_between(image.shape(), 1, 3); }

Window make_window(const Shape& taps, const Ints& strides, const Ints& dilations, fb::Padding padding,
                   const Shape& sizes) {
  for (const Shape& values : {taps, to_shape(strides), to_shape(dilations)}) {
    const auto fits = [](const Dim& value) { return value.value_or(0) >= 1 && value.value() <= kLargestWindowValue; };
    if (std::ranges::all_of(values, fits)) continue;
    throw error("a window of {} has the strides {} and the dilations {}, but each must be a constant from 1 to {}",
                shape_text(taps), strides, dilations, with_separators(kLargestWindowValue))
        .help("correct the layer, and convert the model again");
  }
  if (padding != fb::Padding::SAME && padding != fb::Padding::VALID)
    throw error("{} is not a known padding", static_cast<int>(padding)).help("download or convert the model again");
  Window window{taps, strides, dilations, {0, 0}, {0, 0}};
  if (padding == fb::Padding::SAME) window.pad_same(sizes, false);
  return window;
}

/// Null if there is none. An integer bias counts in the units of the sums, whatever scale the file gives it.
Expr read_bias(const Node& node, int index, int input, const Dim& channels) {
  if (!node.has_input(index)) return {};
  Builder& b = node.builder();
  const Expr given = node.input(index);
  b.require(equal(volume(given.shape()), channels), "the bias has {} values for {} output channels",
            {volume(given.shape()), channels}, "give one value for each output channel");
  const Expr bias = op::reshape(b, given, {channels});
  const std::optional<Quantization> x = node.quantization(input), w = node.quantization(1);
  if (!is_integer(bias.dtype()) || !x || !w) return bias;
  std::vector<float> scales = w->scales;
  for (float& scale : scales) scale *= x->scales[0];
  return op::mul(b, op::cast(b, bias, DType::kF32), Expr::constant(DType::kF32, {std::ssize(scales)}, scales));
}

Expr with_bias(const Node& node, const Expr& sums) {
  const Expr bias = read_bias(node, 2, 0, sums.dim(-1));
  return bias ? op::add(node.builder(), sums, bias) : sums;
}

/// Integer kernels multiply four neighbouring bytes at once, which an RGB pixel does not have. A window's row does, so
/// this convolves the image as one channel of rows that are C times as long.
Expr convolve_rows(Builder& b, const Expr& x, const Expr& w, Window window) {
  const int64_t channels = x.dim(3).value();
  window.taps[1] = window.taps[1] * channels;
  window.strides[1] *= channels;
  window.before[1] = window.before[1] * channels;
  window.after[1] = window.after[1] * channels;
  const Expr rows = op::reshape(b, x, {x.dim(0), x.dim(1), x.dim(2) * channels, 1});
  const Expr filters = op::reshape(b, op::transpose(b, w, {0, 2, 3, 1}), {w.dim(0), 1, window.taps[0], window.taps[1]});
  return compose::convolve_image(b, rows, filters, window, 1);
}

/// `w` is [O, C / groups, H, W].
template <typename Options>
Expr convolve(const Node& node, const Expr& w) {
  const auto& options = node.options<Options>();
  const Expr x = node.floats(0, 4, "the input");
  const int64_t channels = x.dim(3).value_or(w.dim(1).value_or(1)), each = w.dim(1).value_or(channels);
  if (each == 0 || channels == 0 || channels % each != 0) {
    throw error("the input {} has {} channels, but the weight is for {}", x.type(), x.dim(3), w.dim(1))
        .help("give an input of [batch, height, width, channels]");
  }
  const Window window = make_window(axes_between(w.shape(), 2, 4), {options.stride_h(), options.stride_w()},
                                    {options.dilation_h(), options.dilation_w()}, options.padding(), image_sizes(x));
  const bool is_rgb_bytes = is_byte(node.stored(0).dtype()) && x.dim(3).is(3) && each == 3 && options.dilation_w() == 1;
  const Expr sums = is_rgb_bytes ? convolve_rows(node.builder(), x, w, window)
                                 : compose::convolve_image(node.builder(), x, w, window, channels / each);
  return activate(node, with_bias(node, sums), options.activation());
}

Expr convert_conv(const Node& node) {
  return convolve<fb::Conv2DOptions>(node,
                                     op::transpose(node.builder(), node.floats(1, 4, "the weight"), {0, 3, 1, 2}));
}

Expr convert_depthwise_conv(const Node& node) {
  const Expr w = op::transpose(node.builder(), node.floats(1, 4, "the weight"), {3, 0, 1, 2});
  return convolve<fb::DepthwiseConv2DOptions>(node, w);
}

/// The gradient of a convolution of an image of `sizes`, with the weight at input 1.
Expr convolve_transposed(const Node& node, int input, int bias, const Ints& strides, fb::Padding padding,
                         const Shape& sizes) {
  Builder& b = node.builder();
  const Expr x = node.floats(input, 4, "the input");
  const Expr w = op::transpose(b, node.floats(1, 4, "the weight"), {3, 0, 1, 2});
  b.require(equal(x.dim(3), w.dim(0)), "the input has {} channels, but the weight is for {}", {x.dim(3), w.dim(0)},
            "give an input of [batch, height, width, channels]");
  Window window = make_window(axes_between(w.shape(), 2, 4), strides, {1, 1}, padding, sizes);
  for (int i = 0; i < 2; ++i)
    window.after[i] = (x.dim(i + 1) - 1) * strides[i] + window.taps[i] - window.before[i] - sizes[i];
  return compose::convolve_image_transposed(b, x, w, read_bias(node, bias, input, w.dim(1)), window, 1);
}

Expr convert_transpose_conv(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::TransposeConvOptions>();
  const Shape shape = node.dims(0, 4);
  const Shape sizes = {checked_size(b, shape[1], "the height"), checked_size(b, shape[2], "the width")};
  const Expr y = convolve_transposed(node, 2, 3, {options.stride_h(), options.stride_w()}, options.padding(), sizes);
  return activate(node, y, options.activation());
}

/// MediaPipe's, as in its selfie segmentation. The options are a C struct, in which the paddings count from 1.
Expr convert_transpose_conv_with_bias(const Node& node) {
  struct {
    int32_t padding = 0, stride_w = 0, stride_h = 0;
  } options;
  const std::vector<uint8_t> bytes = node.custom_options();
  if (bytes.size() >= sizeof options) std::memcpy(&options, bytes.data(), sizeof options);
  if (options.padding != 1 && options.padding != 2)
    throw error("the options of {} are damaged", node.type()).help("download the model again");
  const fb::Padding padding = options.padding == 1 ? fb::Padding::SAME : fb::Padding::VALID;
  const Ints strides = {options.stride_h, options.stride_w};
  Shape sizes = image_sizes(node.floats(0, 4, "the input"));
  const Shape taps = image_sizes(node.floats(1, 4, "the weight"));
  for (int i = 0; i < 2; ++i)
    sizes[i] = padding == fb::Padding::SAME ? sizes[i] * strides[i] : (sizes[i] - 1) * strides[i] + taps[i];
  return convolve_transposed(node, 0, 2, strides, padding, sizes);
}

Expr pool(const Node& node, const Expr& x, Reducer reducer) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::Pool2DOptions>();
  expect_rank(x.type(), 4, "the input");
  const Window window = make_window({options.filter_h(), options.filter_w()}, {options.stride_h(), options.stride_w()},
                                    {1, 1}, options.padding(), image_sizes(x));
  const bool is_padded = window.before != Shape(2) || window.after != Shape(2);
  if (!is_padded && window.taps == image_sizes(x)) return op::reduce(b, x, reducer, {1, 2});
  PoolAttrs attrs;
  attrs.pooling = reducer == Reducer::kMax ? Pooling::kMax : Pooling::kSum;
  attrs.window = to_ints(window.taps);
  attrs.strides = window.strides;
  attrs.dilations = window.dilations;
  attrs.before = window.before;
  attrs.after = window.after;
  const Elementwise pooled(b, b.call("pool", {x}, attrs));
  if (reducer == Reducer::kMax) return pooled;
  if (!is_padded) return pooled / static_cast<double>(volume(window.taps).value());
  return pooled / b.call("pool", {op::expand(b, pooled.number(1), {1, x.dim(1), x.dim(2), 1})}, attrs);
}

Expr convert_pool(const Node& node) {
  const Elementwise x = node.operand(0);
  const Expr y = node.type() == "L2_POOL_2D"
                     ? node.builder().call("sqrt", {pool(node, x * x, Reducer::kMean)})
                     : pool(node, x, node.type() == "MAX_POOL_2D" ? Reducer::kMax : Reducer::kMean);
  return activate(node, y, node.options<fb::Pool2DOptions>().activation());
}

Expr convert_fully_connected(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::FullyConnectedOptions>();
  if (options.weights_format() != 0)
    throw error("shuffled weights are not supported").help("convert the model with the default format of weights");
  Expr x = node.input(0);
  const Expr w = node.floats(1, 2, "the weight");
  if (!options.keep_num_dims()) {
    const Dim count = volume(x.shape()), rows = floor_div(count, w.dim(1));
    b.require(equal(rows * w.dim(1), count), "the input has {} elements, which do not make rows of {}",
              {count, w.dim(1)}, "give an input of the shape that the model declares");
    x = op::reshape(b, x, {rows, w.dim(1)});
  }
  expect_rank_at_least(x.type(), 1, "the input");
  return activate(node, with_bias(node, op::matmul(b, x, op::transpose(b, w, {1, 0}))), options.activation());
}

Expr convert_batch_matmul(const Node& node) {
  const auto& options = node.options<fb::BatchMatMulOptions>();
  const auto factor = [&](int index, bool is_transposed) {
    const Expr x = node.input(index);
    expect_rank_at_least(x.type(), 2, "a factor");
    Ints perm = identity_permutation(x.rank());
    if (is_transposed) std::swap(perm[x.rank() - 2], perm.back());
    return op::transpose(node.builder(), x, std::move(perm));
  };
  const Expr left = factor(0, options.adj_x());
  return op::matmul(node.builder(), left, factor(1, options.adj_y()));
}

KILN_TFLITE_CONVERTER("CONV_2D", convert_conv);
KILN_TFLITE_CONVERTER("DEPTHWISE_CONV_2D", convert_depthwise_conv);
KILN_TFLITE_CONVERTER("TRANSPOSE_CONV", convert_transpose_conv);
KILN_TFLITE_CONVERTER("custom:Convolution2DTransposeBias", convert_transpose_conv_with_bias);
KILN_TFLITE_CONVERTER("AVERAGE_POOL_2D", convert_pool);
KILN_TFLITE_CONVERTER("MAX_POOL_2D", convert_pool);
KILN_TFLITE_CONVERTER("L2_POOL_2D", convert_pool);
KILN_TFLITE_CONVERTER("FULLY_CONNECTED", convert_fully_connected);
KILN_TFLITE_CONVERTER("BATCH_MATMUL", convert_batch_matmul);

}  // namespace
}  // namespace kiln::tflite_frontend
