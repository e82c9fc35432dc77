#include "frontends/onnx/axes.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/numerical.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

Elementwise real(Builder& b, const Dim& value) { return Elementwise(b, b.from_dims({value}, {})).cast(DType::kF64); }

Dim positive_size(Builder& b, const Dim& size, std::string_view name) {
  b.require(less(0, size), fmt::format("{} is {{}}", name), {size}, "give a positive value");
  return checked_size(b, size, name);
}

void expect_signal(Builder& b, const Expr& x) {
  expect_rank_at_least(x.type(), 2, "the signal");
  b.require(either(equal(x.dim(-1), 1), equal(x.dim(-1), 2)), "the signal's last axis has size {}", {x.dim(-1)},
            "give it size 1 for real numbers, or 2 for complex ones");
}

/// Cuts or extends with zeros, to f64[outer, length, inner, 2].
Expr as_complex_lines(Builder& b, const Expr& lines, const Dim& length) {
  const Shape after = {0, length - lines.dim(1), 0, 2 - lines.dim(3)};
  const Expr padded = op::pad(b, op::cast(b, lines, DType::kF64), Shape(4, 0), after, Expr::scalar(DType::kF64, 0));
  return op::reshape(b, padded, {lines.dim(0), length, lines.dim(2), 2});
}

Expr forward_transform(Builder& b, const Expr& lines, const Dim& length, bool onesided) {
  const Expr spectrum = b.call("fourier", {as_complex_lines(b, lines, length)}, FourierAttrs());
  return onesided ? op::slice_axis(b, spectrum, 1, 0, floor_div(length, 2) + 1) : spectrum;
}

/// How many bins of a real signal's whole spectrum each of the first `length` stands for in its one-sided half.
Expr bin_multiplicities(Builder& b, const Dim& length) {
  const Elementwise doubled = Elementwise(b, op::iota(b, length)).cast(DType::kF64) * 2;
  const Expr middle = (real(b, length) - doubled).apply("sign");
  return op::reshape(b, doubled.apply("sign") + middle, {length, 1, 1});
}

Expr inverse_transform(Builder& b, const Expr& lines, const Dim& length, bool onesided) {
  FourierAttrs attrs;
  attrs.inverse = true;
  Expr spectrum = as_complex_lines(b, lines, length);
  // A bin and its conjugate add up to twice the bin's real part.
  if (onesided) spectrum = op::mul(b, spectrum, bin_multiplicities(b, length));
  const Expr signal = op::div(b, b.call("fourier", {spectrum}, attrs), real(b, length));
  return onesided ? op::slice_axis(b, signal, 3, 0, 1) : signal;
}

Dim read_dft_axis(Node& node, int rank) {
  Dim stated = -2;
  if (node.opset() < 20) stated = node.integer("axis", 1);
  if (node.has_input(2)) stated = within_index_range(single_integer(node, 2, "axis"));
  Dim axis = select(less(stated, 0), stated + rank, stated);
  node.builder().require(both(less_equal(0, axis), less(axis, rank - 1)), "axis is {} for a signal of rank {}",
                         {stated, rank}, "name an axis other than the last, which holds the complex parts");
  return axis;
}

Expr convert_dft(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  expect_signal(b, x);
  const bool inverse = node.flag("inverse");
  const bool onesided = node.flag("onesided");
  const Dim axis = read_dft_axis(node, x.rank());
  Shape lines = {1, 1, 1, x.dim(-1)};
  for (int i = 0; i < x.rank() - 1; ++i) {
    lines[0] = lines[0] * select(less(i, axis), x.dim(i), 1);
    lines[1] = select(equal(i, axis), x.dim(i), lines[1]);
    lines[2] = lines[2] * select(less(axis, i), x.dim(i), 1);
  }
  const Dim natural = inverse && onesided ? 2 * (lines[1] - 1) : lines[1];
  const Dim length =
      positive_size(b, node.has_input(1) ? single_integer(node, 1, "dft_length") : natural, "dft_length");

  const Expr y = (inverse ? inverse_transform : forward_transform)(b, op::reshape(b, x, lines), length, onesided);
  Shape shape = x.shape();
  for (int i = 0; i < x.rank() - 1; ++i) shape[i] = select(equal(i, axis), y.dim(1), x.dim(i));
  shape.back() = y.dim(3);
  return op::reshape(b, op::cast(b, y, x.dtype()), shape);
}

Expr convert_stft(Node& node) {
  Builder& b = node.builder();
  // PyTorch leaves out the last axis of a real signal.
  const Expr x = node.input(0).rank() == 2 ? op::unsqueeze(b, node.input(0), 2) : node.input(0);
  expect_rank(x.type(), 3, "the signal");
  expect_signal(b, x);
  const Dim step = positive_size(b, single_integer(node, 1, "frame_step"), "frame_step");
  const Expr window = node.has_input(2) ? node.input(2) : Expr();
  Dim length = node.has_input(3) ? single_integer(node, 3, "frame_length") : x.dim(1);
  if (window) {
    expect_rank(window.type(), 1, "the window");
    if (node.has_input(3)) {
      b.require(equal(window.dim(0), length), "the window has {} values, but frame_length is {}",
                {window.dim(0), length}, "pad the window to frame_length");
    }
    length = window.dim(0);
  }
  length = positive_size(b, length, "frame_length");
  b.require(less_equal(length, x.dim(1)), "a frame of {} samples does not fit a signal of {}", {length, x.dim(1)},
            "give a longer signal");

  const Dim frames = floor_div(x.dim(1) - length, step) + 1;
  const Expr starts = op::mul(b, op::reshape(b, op::iota(b, frames), {frames, 1}), b.from_dims({step}, {}));
  Expr framed = op::gather(b, x, op::add(b, starts, op::iota(b, length)), 1);
  if (window) framed = op::mul(b, framed, op::unsqueeze(b, window, 1));
  const Expr lines = op::reshape(b, framed, {x.dim(0) * frames, length, 1, x.dim(2)});
  const Expr y = forward_transform(b, lines, length, node.flag("onesided", true));
  return op::reshape(b, op::cast(b, y, x.dtype()), {x.dim(0), frames, y.dim(1), 2});
}

/// The spectrogram bins at which the mel filters begin, peak and end. They are evenly spaced in log(1 + hertz / 700).
Expr mel_edges(Node& node, const Dim& count, const Dim& dft_length) {
  constexpr double kBreakHertz = 700;
  Builder& b = node.builder();
  const auto mel_of = [&](int index, std::string_view name) {
    return (Elementwise(b, scalar_input(node, index, name)).cast(DType::kF64) / kBreakHertz).apply("log1p");
  };
  const Expr low = mel_of(3, "lower_edge_hertz");
  const Expr step = (mel_of(4, "upper_edge_hertz") - low) / real(b, count);
  const Elementwise hertz =
      (Elementwise(b, op::iota(b, count)).cast(DType::kF64) * step + low).apply("expm1") * kBreakHertz;
  const Expr rate = real(b, positive_size(b, single_integer(node, 2, "sample_rate"), "sample_rate"));
  return (hertz * real(b, dft_length + 1) / rate).apply("floor");
}

Expr convert_mel_weight_matrix(Node& node) {
  Builder& b = node.builder();
  const Dim filters = checked_size(b, single_integer(node, 0, "num_mel_bins"), "num_mel_bins");
  const Dim dft_length = checked_size(b, single_integer(node, 1, "dft_length"), "dft_length");
  const Expr edges = mel_edges(node, filters + 2, dft_length);
  const Expr bins = op::unsqueeze(b, op::cast(b, op::iota(b, floor_div(dft_length, 2) + 1), DType::kF64), 1);
  const Expr peaks = op::slice_axis(b, edges, 0, 1, filters);
  const Expr rising = op::elementwise(b, "less", {bins, peaks});
  const Expr feet =
      op::where(b, rising, op::slice_axis(b, edges, 0, 0, filters), op::slice_axis(b, edges, 0, 2, filters));
  // A side of no width keeps only the peak.
  const Elementwise width = (Elementwise(b, peaks) - feet).apply("abs").apply("max", 1);
  const Expr weights = ((width - (Elementwise(b, bins) - peaks).apply("abs")) / width).apply("relu");
  return op::cast(b, weights, node.dtype("output_datatype", DType::kF32));
}

KILN_ONNX_CONVERTER("DFT", convert_dft).since(17);
KILN_ONNX_CONVERTER("STFT", convert_stft).since(17);
KILN_ONNX_CONVERTER("MelWeightMatrix", convert_mel_weight_matrix).since(17);

}  // namespace
}  // namespace kiln::onnx_frontend
