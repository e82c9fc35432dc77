// Operators that round their activations to 8 bits on each run, and multiply them by 8-bit weights.
#include "frontends/onnx/operands.h"
#include "frontends/onnx/recurrent.h"
#include "ir/compose/control.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

struct Weights {
  /// `zero` may be null.
  Expr values, scale, zero;
};

Expr multiply(const Node& node, Builder& b, const Expr& x, const Weights& w, const Expr& bias = {}) {
  const std::vector<Expr> q = convert_step(node, b, {.op_type = "DynamicQuantizeLinear", .inputs = {x}, .outputs = 3});
  return convert_step(node, b,
                      {"com.microsoft::MatMulIntegerToFloat", {q[0], w.values, q[1], w.scale, q[2], w.zero, bias}})[0];
}

Expr convert_matmul(Node& node) {
  const Weights weights{node.input(1), node.input(2), optional_input(node, 3)};
  return multiply(node, node.builder(), node.input(0), weights, optional_input(node, 4));
}

/// `x[index]`. That of a constant is one too, however large, since integer products pack only constant weights.
Expr item(Builder& b, const Expr& x, int index) {
  const TensorType type{x.dtype(), {x.shape().begin() + 1, x.shape().end()}};
  if (!x.is_constant()) return op::reshape(b, op::slice_axis(b, x, 0, index, 1), type.shape);
  const size_t size = x.bytes().view.size() / x.dim(0).value();
  return Expr::constant(type, {x.bytes().view.subspan(index * size, size), x.bytes().owner});
}

/// For each direction. The zero point is the input after the scale.
std::vector<Weights> read_weights(const Node& node, const Recurrent& layer, int values, int scale) {
  Builder& b = node.builder();
  for (const int index : {scale, scale + 1}) {
    Shape shape = {layer.directions()};
    if (node.input(index).rank() > 1) shape.push_back(layer.hidden * layer.gates());
    require_shape(node, index, shape, "[directions] or [directions, 4 * hidden_size]");
  }
  std::vector<Weights> weights;
  weights.reserve(layer.directions());
  for (int d = 0; d < layer.directions(); ++d)
    weights.push_back(
        {item(b, node.input(values), d), item(b, node.input(scale), d), item(b, node.input(scale + 1), d)});
  return weights;
}

std::vector<Expr> convert_lstm(Node& node) {
  enum Input : uint8_t { kW = 1, kR, kWScale = 8, kRScale = 10 };
  Recurrent layer = read_lstm(node, /*gates_last=*/true);
  const std::vector<Weights> w = read_weights(node, layer, kW, kWScale);
  const std::vector<Weights> r = read_weights(node, layer, kR, kRScale);
  layer.multiply_input = [&](int d) { return multiply(node, node.builder(), layer.x, w[d]); };
  layer.multiply_state = [&](Closure& body, const Expr& state, int d) {
    return multiply(node, body.builder(), state,
                    {body.capture(r[d].values), body.capture(r[d].scale), body.capture(r[d].zero)});
  };
  return recurrent(node.builder(), layer);
}

KILN_ONNX_CONVERTER("com.microsoft::DynamicQuantizeMatMul", convert_matmul);
KILN_ONNX_CONVERTER("com.microsoft::DynamicQuantizeLSTM", convert_lstm);

}  // namespace
}  // namespace kiln::onnx_frontend
