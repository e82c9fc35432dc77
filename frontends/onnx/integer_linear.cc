// Products of quantized tensors, accumulated exactly in int32.
#include "frontends/onnx/conv.h"
#include "frontends/onnx/saturate.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

/// A scale or zero point that broadcasts against `x`: one value, or a vector with one for each index of `axis`. One
/// of a higher rank is already shaped for that.
Expr along_axis(const Node& node, int index, const Expr& x, int axis) {
  Builder& b = node.builder();
  Expr values = node.input(index);
  if (volume(values.shape()).is(1)) return op::reshape(b, values, {});
  if (values.rank() != 1 || axis < 0) return values;
  b.require(either(equal(values.dim(0), 1), equal(values.dim(0), x.dim(axis))),
            "input {} has {} scales or zero points for an axis of size {}", {index, values.dim(0), x.dim(axis)},
            "give one value, or one for each row, column or channel");
  Shape shape(x.rank(), 1);
  shape[axis] = values.dim(0);
  return op::reshape(b, values, shape);
}

/// The input `index` less its zero point, in a type that products can be summed in.
Expr centered(const Node& node, int index, int zero_point, int axis) {
  Builder& b = node.builder();
  const Expr x = node.input(index);
  const DType wide = is_integer(x.dtype()) ? DType::kI32 : DType::kF32;
  if (!node.has_input(zero_point)) return op::cast(b, x, wide);
  return op::sub(b, op::cast(b, x, wide), op::cast(b, along_axis(node, zero_point, x, axis), wide));
}

/// Input 6 is the result's scale, and input 7 its zero point.
Expr requantize(const Node& node, const Expr& sums, const Expr& first_scale, const Expr& second_scale, int axis) {
  Builder& b = node.builder();
  const Expr factor = op::div(b, op::mul(b, first_scale, second_scale), along_axis(node, 6, sums, axis));
  const Expr zero_point = along_axis(node, 7, sums, axis);
  Expr scaled = op::mul(b, op::cast(b, sums, factor.dtype()), factor);
  if (is_integer(zero_point.dtype())) scaled = op::elementwise(b, "round", {scaled});
  return round_and_saturate(b, op::add(b, scaled, op::cast(b, zero_point, scaled.dtype())), zero_point.dtype());
}

Expr integer_product(const Node& node, int left, int left_zero, int right, int right_zero) {
  const Expr rows = centered(node, left, left_zero, node.input(left).rank() - 2);
  return op::matmul(node.builder(), rows, centered(node, right, right_zero, node.input(right).rank() - 1));
}

Expr convert_matmul_integer(Node& node) { return integer_product(node, 0, 2, 1, 3); }

Expr convert_qlinear_matmul(Node& node) {
  const Expr sums = integer_product(node, 0, 2, 3, 5);
  const int rows = sums.rank() - (node.input(3).rank() == 1 ? 1 : 2);
  const Expr row_scale = along_axis(node, 1, sums, rows);
  return requantize(node, sums, row_scale, along_axis(node, 4, sums, sums.rank() - 1), rows);
}

Expr integer_convolution(const Node& node, int x_zero, int weight, int weight_zero, int bias) {
  expect_rank_at_least(node.input(0).type(), 3, "the input");
  expect_rank_at_least(node.input(weight).type(), 3, "the weight");
  const Expr x = centered(node, 0, x_zero, 1);
  const Expr w = centered(node, weight, weight_zero, 0);
  return convolve(node, x, w, read_bias(node, bias, w.dim(0)));
}

Expr convert_conv_integer(Node& node) { return integer_convolution(node, 2, 1, 3, node.input_count()); }

Expr convert_qlinear_conv(Node& node) {
  const Expr sums = integer_convolution(node, 2, 3, 5, 8);
  const Dim scales = volume(node.input(1).shape());
  node.builder().require(equal(scales, 1), "x_scale has {} values", {scales}, "give exactly one");
  const Expr input_scale = op::reshape(node.builder(), node.input(1), {});
  return requantize(node, sums, input_scale, along_axis(node, 4, sums, 1), 1);
}

KILN_ONNX_CONVERTER("MatMulInteger", convert_matmul_integer).since(10);
KILN_ONNX_CONVERTER("QLinearMatMul", convert_qlinear_matmul).since(10);
KILN_ONNX_CONVERTER("ConvInteger", convert_conv_integer).since(10);
KILN_ONNX_CONVERTER("QLinearConv", convert_qlinear_conv).since(10);

}  // namespace
}  // namespace kiln::onnx_frontend
