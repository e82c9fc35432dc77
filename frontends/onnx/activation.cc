// Activations that are formulas of other elementwise operators. ONNX defines most as functions too, but only from
// opset 16 or 18 on, and some of those lose precision or overflow.
#include "ir/compose/activation.h"
#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

Elementwise first_input(Node& node) { return {node.builder(), node.input(0)}; }

Expr convert_leaky_relu(Node& node) {
  const Elementwise x = first_input(node);
  return (x * node.real("alpha", 0.01F)).when(x < 0, x);
}
KILN_ONNX_CONVERTER("LeakyRelu", convert_leaky_relu);

Expr convert_prelu(Node& node) {
  const Elementwise x = first_input(node);
  Expr slope = node.input(1);
  // Before opset 7 a vector of slopes belongs to the channels.
  if (node.opset() < 7 && slope.rank() == 1 && x->rank() > 1) slope = along_axis(node.builder(), slope, 1, x->rank());
  return (x * slope).when(x < 0, x);
}
KILN_ONNX_CONVERTER("PRelu", convert_prelu);

Elementwise clip_side(Node& node, const Elementwise& x, std::string_view bound, int input, std::string_view op_name) {
  if (node.has_input(input)) return x.apply(op_name, scalar_input(node, input, bound));
  return node.has(bound) ? x.apply(op_name, node.real(bound)) : x;
}

Expr convert_clip(Node& node) {
  return clip_side(node, clip_side(node, first_input(node), "min", 1, "max"), "max", 2, "min");
}
KILN_ONNX_CONVERTER("Clip", convert_clip);

Expr convert_hard_sigmoid(Node& node) {
  return hard_sigmoid(first_input(node), node.real("alpha", 0.2F), node.real("beta", 0.5F));
}
KILN_ONNX_CONVERTER("HardSigmoid", convert_hard_sigmoid);

Expr convert_hard_swish(Node& node) {
  const Elementwise x = first_input(node);
  return x * hard_sigmoid(x, 1.0 / 6, 0.5);
}
KILN_ONNX_CONVERTER("HardSwish", convert_hard_swish).since(14);

Expr convert_gelu(Node& node) {
  return gelu(first_input(node), node.choice<bool>("approximate", {{"none", false}, {"tanh", true}}, false));
}
KILN_ONNX_CONVERTER("Gelu", convert_gelu).since(20);

Expr convert_softplus(Node& node) { return softplus(first_input(node)); }
KILN_ONNX_CONVERTER("Softplus", convert_softplus);

Expr convert_mish(Node& node) {
  // With n = (1 + exp(x))^2 - 1, tanh(softplus(x)) is n / (n + 2). Past 20 it is 1 even in float64.
  const Elementwise x = first_input(node);
  const Elementwise e = x.apply("min", 20).apply("exp");
  const Elementwise n = e * (e + 2);
  return x * (n / (n + 2));
}
KILN_ONNX_CONVERTER("Mish", convert_mish).since(18);

Expr convert_softsign(Node& node) { return softsign(first_input(node)); }
KILN_ONNX_CONVERTER("Softsign", convert_softsign);

Expr convert_elu(Node& node) { return elu(first_input(node), node.real("alpha", 1.0F)); }
KILN_ONNX_CONVERTER("Elu", convert_elu);

Expr convert_selu(Node& node) {
  const bool is_first_version = node.opset() < 6;
  return elu(first_input(node), node.real("alpha", is_first_version ? 1.6732F : 1.67326319F)) *
         node.real("gamma", is_first_version ? 1.0507F : 1.05070102F);
}
KILN_ONNX_CONVERTER("Selu", convert_selu);

Expr convert_thresholded_relu(Node& node) {
  const Elementwise x = first_input(node);
  return x.when(x > node.real("alpha", 1.0F), 0);
}
KILN_ONNX_CONVERTER("ThresholdedRelu", convert_thresholded_relu);

Expr convert_affine(Node& node) { return first_input(node) * node.real("alpha", 1.0F) + node.real("beta", 0.0F); }
KILN_ONNX_CONVERTER("Affine", convert_affine);

Expr convert_scale(Node& node) { return first_input(node) * node.real("scale", 1.0F); }
KILN_ONNX_CONVERTER("Scale", convert_scale);

Expr convert_scaled_tanh(Node& node) {
  return (first_input(node) * node.real("beta")).apply("tanh") * node.real("alpha");
}
KILN_ONNX_CONVERTER("ScaledTanh", convert_scaled_tanh);

Expr convert_parametric_softplus(Node& node) {
  return softplus(first_input(node) * node.real("beta")) * node.real("alpha");
}
KILN_ONNX_CONVERTER("ParametricSoftplus", convert_parametric_softplus);

Expr convert_shrink(Node& node) {
  const DType dtype = node.input(0).dtype();
  const Elementwise x = first_input(node).cast(is_integer(dtype) ? DType::kF64 : dtype);
  const float threshold = node.real("lambd", 0.5F);
  const float bias = node.real("bias", 0.0F);
  const Elementwise unless_below = (x - bias).when(x > threshold, 0);
  return (x + bias).when(x < -threshold, unless_below).cast(dtype);
}
KILN_ONNX_CONVERTER("Shrink", convert_shrink).since(9);

std::vector<Expr> convert_dropout(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  if (node.has_input(2)) {
    Elementwise drops(b, scalar_input(node, 2, "training_mode"));
    if (node.has_input(1) && !(drops->tracked() && drops->tracked()->front().is(0)))
      drops = drops.apply("and", Elementwise(b, scalar_input(node, 1, "ratio")).cast(DType::kF64).cast(DType::kBool));
    b.require(negation(b.to_dims(drops).front()), "Dropout in training mode draws random numbers, which is unsupported",
              {}, "export the model in evaluation mode, or set training_mode to false or ratio to 0");
  }
  if (!node.wants_output(1)) return {x};
  const Expr kept = op::cast(b, Expr::scalar(DType::kBool, 1), node.opset() < 10 ? x.dtype() : DType::kBool);
  return {x, op::expand(b, kept, x.shape())};
}
KILN_ONNX_CONVERTER("Dropout", convert_dropout).keeps_narrow_floats().limits("Training mode only with a ratio of 0.");

}  // namespace
}  // namespace kiln::onnx_frontend
