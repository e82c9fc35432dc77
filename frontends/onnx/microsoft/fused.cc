// Products and convolutions that ONNX Runtime has fused with a bias, an activation or a transpose. They are taken apart
// again, and the passes fuse the parts as they would have in the original model.
#include <algorithm>

#include "frontends/onnx/operands.h"
#include "ir/compose/activation.h"
#include "ir/ops/checks.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend {
namespace {

Elementwise with_bias(const Node& node, const Expr& x, int index) {
  const Elementwise sum(node.builder(), x);
  if (!node.has_input(index)) return sum;
  expect_rank_at_least(x.type(), 1, "the input");
  return sum + shaped_input(node, index, {x.dim(-1)}, "[hidden size]");
}

Expr convert_gelu(Node& node) { return gelu(with_bias(node, node.input(0), 1), /*by_tanh=*/false); }
Expr convert_fast_gelu(Node& node) { return gelu(with_bias(node, node.input(0), 1), /*by_tanh=*/true); }

Expr convert_gemm_fast_gelu(Node& node) {
  const Expr x = node.input(0);
  return gelu(with_bias(node, op::matmul(node.builder(), x, ranked_input(node, 1, 2)), 2), /*by_tanh=*/true);
}

Expr convert_quick_gelu(Node& node) {
  const Elementwise x(node.builder(), node.input(0));
  return x * (x * node.real("alpha", 1.702F)).apply("sigmoid");
}

Expr convert_bias_split_gelu(Node& node) {
  Builder& b = node.builder();
  const Expr sum = with_bias(node, node.input(0), 1);
  const Dim half = floor_div(sum.dim(-1), 2);
  b.require(equal(half * 2, sum.dim(-1)), "a hidden size of {} has no halves", {sum.dim(-1)}, "give an even one");
  const Expr gate = gelu({b, op::slice_axis(b, sum, -1, half, half)}, /*by_tanh=*/false);
  return op::mul(b, op::slice_axis(b, sum, -1, 0, half), gate);
}

Expr convert_bias_add(Node& node) {
  const Elementwise sum = with_bias(node, node.input(0), 1);
  return sum + shaped_input(node, 2, sum->shape(), "[batch, sequence, channels], like X");
}

/// The attributes of the standard operator that the node's `activation` names, in the order of activation_params.
std::vector<std::string> activation_parameters(const Node& node) {
  return node.choice<std::vector<std::string>>("activation",
                                               {{"Relu", {}},
                                                {"Tanh", {}},
                                                {"Sigmoid", {}},
                                                {"Softplus", {}},
                                                {"Softsign", {}},
                                                {"HardSwish", {}},
                                                {"LeakyRelu", {"alpha"}},
                                                {"Elu", {"alpha"}},
                                                {"Celu", {"alpha"}},
                                                {"ThresholdedRelu", {"alpha"}},
                                                {"Selu", {"alpha", "gamma"}},
                                                {"HardSigmoid", {"alpha", "beta"}},
                                                {"ScaledTanh", {"alpha", "beta"}},
                                                {"ParametricSoftplus", {"alpha", "beta"}},
                                                {"Clip", {"min", "max"}}},
                                               {});
}

Expr convert_fused_conv(Node& node) {
  Expr y = convert_step(node, {.op_type = "Conv",
                               .inputs = {node.input(0), node.input(1), optional_input(node, 2)},
                               .shares_attributes = true});
  if (const Expr addend = shaped_input(node, 3, y.shape(), "[batch, channels, ...], like the result"))
    y = op::add(node.builder(), y, addend);
  if (!node.has("activation")) return y;
  const std::vector<std::string> names = activation_parameters(node);
  const std::vector<float> values = node.reals("activation_params");
  Step activation{node.text("activation"), {y}};
  if (values.size() != names.size()) {
    throw error("activation_params has {} values, and {} takes {}", values.size(), activation.op_type, names.size())
        .help(names.empty() ? "leave it out" : fmt::format("give {}", fmt::join(names, " and ")));
  }
  for (size_t i = 0; i < names.size(); ++i) activation.reals[names[i]] = values[i];
  return convert_step(node, activation);
}

Expr convert_fused_gemm(Node& node) {
  Expr y = convert_step(node, {.op_type = "Gemm",
                               .inputs = {node.input(0), node.input(1), optional_input(node, 2)},
                               .shares_attributes = true});
  if (!node.has("activation")) return y;
  Step activation{node.text("activation"), {y}};
  for (const std::string& name : activation_parameters(node)) activation.reals[name] = node.real("activation_" + name);
  return convert_step(node, activation);
}

/// transBatch moves the first axis behind the batch, and then trans swaps the last two.
Expr factor(const Node& node, int index, const std::string& name) {
  const Expr x = node.input(index);
  Ints perm = identity_permutation(x.rank());
  if (node.flag("transBatch" + name)) {
    expect_rank_at_least(x.type(), 3, name);
    std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
  }
  if (node.flag("trans" + name) && x.rank() > 1) std::swap(perm[x.rank() - 2], perm.back());
  return op::transpose(node.builder(), x, perm);
}

Expr convert_fused_matmul(Node& node) {
  const Expr left = factor(node, 0, "A");
  const Elementwise product(node.builder(), op::matmul(node.builder(), left, factor(node, 1, "B")));
  const float alpha = node.real("alpha", 1.0F);
  return alpha == 1 ? product : product * alpha;
}

/// The standard operator `op_type`, between two transposes of its first input and its result.
Expr with_channels_last(const Node& node, const std::string& op_type, std::vector<Expr> inputs) {
  Builder& b = node.builder();
  expect_rank_at_least(inputs[0].type(), 3, "the input");
  inputs[0] = op::to_channels_first(b, inputs[0]);
  return op::to_channels_last(
      b, convert_step(node, {.op_type = op_type, .inputs = std::move(inputs), .shares_attributes = true}));
}

Expr convert_nhwc_conv(Node& node) {
  const Expr w = node.input(1);
  expect_rank_at_least(w.type(), 3, "the weight");
  return with_channels_last(node, "Conv",
                            {node.input(0), op::to_channels_first(node.builder(), w), optional_input(node, 2)});
}

Expr convert_qlinear_conv(Node& node) {
  if (node.flag("channels_last")) return with_channels_last(node, "QLinearConv", node.inputs());
  return convert_step(node, {.op_type = "QLinearConv", .inputs = node.inputs(), .shares_attributes = true});
}

Expr convert_nhwc_max_pool(Node& node) { return with_channels_last(node, "MaxPool", node.inputs()); }

KILN_ONNX_CONVERTER("com.microsoft::Gelu", convert_gelu);
KILN_ONNX_CONVERTER("com.microsoft::BiasGelu", convert_gelu);
KILN_ONNX_CONVERTER("com.microsoft::FastGelu", convert_fast_gelu);
KILN_ONNX_CONVERTER("com.microsoft::GemmFastGelu", convert_gemm_fast_gelu);
KILN_ONNX_CONVERTER("com.microsoft::QuickGelu", convert_quick_gelu);
KILN_ONNX_CONVERTER("com.microsoft::BiasSplitGelu", convert_bias_split_gelu);
KILN_ONNX_CONVERTER("com.microsoft::BiasAdd", convert_bias_add);
KILN_ONNX_CONVERTER("com.microsoft::FusedConv", convert_fused_conv);
KILN_ONNX_CONVERTER("com.microsoft::FusedGemm", convert_fused_gemm);
KILN_ONNX_CONVERTER("com.microsoft::FusedMatMul", convert_fused_matmul);
KILN_ONNX_CONVERTER("com.microsoft::TransposeMatMul", convert_fused_matmul);
KILN_ONNX_CONVERTER("com.microsoft::NhwcConv", convert_nhwc_conv);
KILN_ONNX_CONVERTER("com.microsoft::QLinearConv", convert_qlinear_conv);
KILN_ONNX_CONVERTER("com.microsoft::NhwcMaxPool", convert_nhwc_max_pool);

}  // namespace
}  // namespace kiln::onnx_frontend
