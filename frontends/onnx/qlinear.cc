// The operators that ONNX Runtime's quantizer writes in its QOperator format. Each is a float operator between
// `dequantize` and `quantize`, so the passes treat them as they do the QDQ format.
#include "frontends/onnx/pool.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"
#include "ir/ops/reduce.h"

namespace kiln::onnx_frontend {
namespace {

Expr single_value(const Node& node, int index) {
  const Dim count = volume(node.input(index).shape());
  node.builder().require(equal(count, 1), "input {} has {} scales or zero points", {index, count}, "give exactly one");
  return op::reshape(node.builder(), node.input(index), {});
}

Expr zero_point(const Node& node, int index, DType dtype) {
  return node.has_input(index) ? single_value(node, index) : Expr::scalar(dtype, 0);
}

/// The input `index`, whose scale and zero point follow it.
Elementwise real_input(const Node& node, int index) {
  const Expr q = node.input(index);
  if (!is_byte(q.dtype())) throw error("input {} is {}", index, q.type()).help("quantize it to uint8 or int8");
  const Expr scale = single_value(node, index + 1);
  return {node.builder(), op::dequantize(node.builder(), q, scale, zero_point(node, index + 2, q.dtype()))};
}

/// With the scale in the input `index`, the zero point after it, and the type of the input `like`.
Expr quantized(const Node& node, const Expr& y, int index, int like = 0) {
  const Expr scale = single_value(node, index);
  return op::quantize(node.builder(), y, scale, zero_point(node, index + 1, node.input(like).dtype()));
}

Expr convert_add(Node& node) {
  const Elementwise first = real_input(node, 0);
  return quantized(node, first + real_input(node, 3), 6);
}

Expr convert_mul(Node& node) {
  const Elementwise first = real_input(node, 0);
  return quantized(node, first * real_input(node, 3), 6);
}

Expr convert_sigmoid(Node& node) { return quantized(node, real_input(node, 0).apply("sigmoid"), 3); }

Expr convert_leaky_relu(Node& node) {
  const Elementwise x = real_input(node, 0);
  return quantized(node, (x * node.real("alpha", 0.01F)).when(x < 0, x), 3);
}

Expr convert_where(Node& node) {
  const Elementwise first = real_input(node, 1);
  return quantized(node, op::where(node.builder(), node.input(0), first, real_input(node, 4)), 7, 1);
}

Expr convert_concat(Node& node) {
  std::vector<Expr> parts = {real_input(node, 2)};
  for (int index = 5; index < node.input_count(); index += 3) parts.push_back(real_input(node, index));
  const int axis = node.axis(node.integer("axis"), parts[0].rank());
  return quantized(node, op::concat(node.builder(), std::move(parts), axis), 0, 2);
}

Expr convert_softmax(Node& node) {
  Builder& b = node.builder();
  const Expr x = real_input(node, 0);
  SoftmaxAttrs attrs;
  attrs.axis = node.axis(node.integer("axis", -1), x.rank());
  Shape shape = x.shape();
  // The attribute is the opset of the Softmax that it stands for, which before 13 takes all later axes too.
  if (node.integer("opset") < 13) {
    shape[attrs.axis] = volume(Shape(shape.begin() + attrs.axis, shape.end()));
    shape.resize(attrs.axis + 1);
  }
  return quantized(node, op::reshape(b, b.call("softmax", {op::reshape(b, x, shape)}, attrs), x.shape()), 3);
}

Expr convert_average_pool(Node& node) {
  Builder& b = node.builder();
  const Expr x = real_input(node, 0);
  if (!node.flag("channels_last")) return quantized(node, average_pool(node, x), 3);
  return quantized(node, op::to_channels_last(b, average_pool(node, op::to_channels_first(b, x))), 3);
}

Expr convert_global_average_pool(Node& node) {
  const Expr x = real_input(node, 0);
  expect_rank_at_least(x.type(), 3, "the input");
  const int first = node.flag("channels_last") ? 1 : 2;
  Ints spatial;
  for (int i = 0; i < x.rank() - 2; ++i) spatial.push_back(first + i);
  return quantized(node, op::reduce(node.builder(), x, Reducer::kMean, spatial), 3);
}

KILN_ONNX_CONVERTER("com.microsoft::QLinearAdd", convert_add);
KILN_ONNX_CONVERTER("com.microsoft::QLinearMul", convert_mul);
KILN_ONNX_CONVERTER("com.microsoft::QLinearSigmoid", convert_sigmoid);
KILN_ONNX_CONVERTER("com.microsoft::QLinearLeakyRelu", convert_leaky_relu);
KILN_ONNX_CONVERTER("com.microsoft::QLinearWhere", convert_where);
KILN_ONNX_CONVERTER("com.microsoft::QLinearConcat", convert_concat);
KILN_ONNX_CONVERTER("com.microsoft::QLinearSoftmax", convert_softmax);
KILN_ONNX_CONVERTER("com.microsoft::QLinearAveragePool", convert_average_pool);
KILN_ONNX_CONVERTER("com.microsoft::QLinearGlobalAveragePool", convert_global_average_pool);

}  // namespace
}  // namespace kiln::onnx_frontend
