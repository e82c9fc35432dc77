// Products of quantized tensors, accumulated exactly in int32.
#include "frontends/onnx/conv.h"
#include "frontends/onnx/saturate.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"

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

/// Whether the IR's integer products can take the inputs `x` and `w`, whose zero points are the other two.
bool suits_integer_kernels(const Node& node, int x, int x_zero, int w, int w_zero) {
  const auto holds_bytes = [&](int values, int zero) {
    const DType dtype = node.input(values).dtype();
    return is_byte(dtype) && (!node.has_input(zero) || node.input(zero).dtype() == dtype);
  };
  return holds_bytes(x, x_zero) && holds_bytes(w, w_zero) &&
         (!node.has_input(x_zero) || volume(node.input(x_zero).shape()).is(1));
}

Expr scalar_zero_point(const Node& node, int index, DType dtype) {
  return node.has_input(index) ? op::reshape(node.builder(), node.input(index), {}) : Expr::scalar(dtype, 0);
}

/// The input `index` less its zero point, as those products take it.
Expr integer_weights(const Node& node, int index, int zero_point, int axis) {
  Builder& b = node.builder();
  const Expr w = node.input(index);
  const Expr zero = node.has_input(zero_point) ? along_axis(node, zero_point, w, axis) : Expr::scalar(w.dtype(), 0);
  const bool is_by_channel = zero.rank() == 0 || (axis >= 0 && node.input(zero_point).rank() == 1);
  if (w.is_constant() && zero.is_constant() && is_by_channel) return centered_weights(w, zero);
  return op::sub(b, op::cast(b, w, DType::kI16), op::cast(b, zero, DType::kI16));
}

/// Input 6 is the result's scale, and input 7 its zero point.
Expr requantize(const Node& node, const Expr& sums, const Expr& first_scale, const Expr& second_scale, int axis) {
  Builder& b = node.builder();
  const Expr factor = op::div(b, op::mul(b, first_scale, second_scale), along_axis(node, 6, sums, axis));
  const Expr zero_point = along_axis(node, 7, sums, axis);
  Expr scaled = op::mul(b, op::cast(b, sums, factor.dtype()), factor);
  if (is_byte(zero_point.dtype()) && scaled.dtype() == DType::kF32) {
    return op::quantize(b, scaled, Expr::scalar(DType::kF32, 1), zero_point);
  }
  if (is_integer(zero_point.dtype())) scaled = op::elementwise(b, "round", {scaled});
  return round_and_saturate(b, op::add(b, scaled, op::cast(b, zero_point, scaled.dtype())), zero_point.dtype());
}

Expr integer_product(const Node& node, int left, int left_zero, int right, int right_zero) {
  if (suits_integer_kernels(node, left, left_zero, right, right_zero)) {
    const Expr x = node.input(left);
    const Expr w = integer_weights(node, right, right_zero, node.input(right).rank() - 1);
    return op::integer_matmul(node.builder(), x, w, scalar_zero_point(node, left_zero, x.dtype()));
  }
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
  const Expr offsets = read_bias(node, bias, node.input(weight).dim(0));
  if (suits_integer_kernels(node, 0, x_zero, weight, weight_zero)) {
    const Expr w = integer_weights(node, weight, weight_zero, 0);
    return convolve(node, node.input(0), w, offsets, scalar_zero_point(node, x_zero, node.input(0).dtype()));
  }
  const Expr x = centered(node, 0, x_zero, 1);
  return convolve(node, x, centered(node, weight, weight_zero, 0), offsets);
}

Expr convert_conv_integer(Node& node) { return integer_convolution(node, 2, 1, 3, node.input_count()); }

Expr convert_qlinear_conv(Node& node) {
  const Expr sums = integer_convolution(node, 2, 3, 5, 8);
  const Dim scales = volume(node.input(1).shape());
  node.builder().require(equal(scales, 1), "x_scale has {} values", {scales}, "give exactly one");
  const Expr input_scale = op::reshape(node.builder(), node.input(1), {});
  return requantize(node, sums, input_scale, along_axis(node, 4, sums, 1), 1);
}

/// Inputs: A, its scale and zero point, the same for B, then optionally C, and the result's scale and zero point.
Expr convert_qgemm(Node& node) {
  Builder& b = node.builder();
  expect_rank(node.input(0).type(), 2, "A");
  expect_rank(node.input(3).type(), 2, "B");
  if (!suits_integer_kernels(node, 0, 2, 3, 5)) {
    throw error("A is {} and B is {}", node.input(0).type(), node.input(3).type())
        .help("give 8-bit integers with zero points of the same types, and a single zero point for A");
  }
  const auto matrix = [&](const Expr& x, const char* flag) {
    return node.flag(flag) ? op::transpose(b, x, {1, 0}) : x;
  };
  const Expr x = matrix(node.input(0), "transA");
  const Expr w = matrix(integer_weights(node, 3, 5, node.flag("transB") ? 0 : 1), "transB");
  Expr sums = op::integer_matmul(b, x, w, scalar_zero_point(node, 2, x.dtype()));
  if (node.has_input(6)) sums = op::add(b, sums, node.input(6));
  const Expr row_scale = op::mul(b, along_axis(node, 1, sums, 0), Expr::scalar(DType::kF32, node.real("alpha", 1.0F)));
  const Expr y = op::mul(b, op::cast(b, sums, DType::kF32), op::mul(b, row_scale, along_axis(node, 4, sums, 1)));
  if (!node.has_input(7)) return y;
  return op::quantize(b, y, along_axis(node, 7, y, 1), scalar_zero_point(node, 8, x.dtype()));
}

/// Inputs: A, B, their scales, then optionally their zero points and a bias.
Expr convert_matmul_integer_to_float(Node& node) {
  Builder& b = node.builder();
  const Expr sums = integer_product(node, 0, 4, 1, 5);
  const Expr scale = op::mul(b, along_axis(node, 2, sums, sums.rank() - 2), along_axis(node, 3, sums, sums.rank() - 1));
  const Expr y = op::mul(b, op::cast(b, sums, scale.dtype()), scale);
  return node.has_input(6) ? op::add(b, y, node.input(6)) : y;
}

std::vector<Expr> convert_dynamic_quantize_linear(Node& node) {
  const auto [bytes, scale, zero] = op::quantize_dynamically(node.builder(), node.input(0));
  return {bytes, scale, zero};
}

KILN_ONNX_CONVERTER("DynamicQuantizeLinear", convert_dynamic_quantize_linear).since(11);
KILN_ONNX_CONVERTER("com.microsoft::QGemm", convert_qgemm);
KILN_ONNX_CONVERTER("com.microsoft::MatMulIntegerToFloat", convert_matmul_integer_to_float);
KILN_ONNX_CONVERTER("MatMulInteger", convert_matmul_integer).since(10);
KILN_ONNX_CONVERTER("QLinearMatMul", convert_qlinear_matmul).since(10);
KILN_ONNX_CONVERTER("ConvInteger", convert_conv_integer).since(10);
KILN_ONNX_CONVERTER("QLinearConv", convert_qlinear_conv).since(10);

}  // namespace
}  // namespace kiln::onnx_frontend
