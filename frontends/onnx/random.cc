#include "ir/ops/random.h"

#include <bit>
#include <numbers>

#include "frontends/onnx/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/cumulate.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

constexpr const char* kSeedLimit =
    "a seed repeats the draws each time the library is loaded, but not another runtime's";

Elementwise draw(const Node& node, const Shape& shape) {
  RandomAttrs attrs;
  attrs.shape = shape;
  attrs.seeded = node.has("seed");
  attrs.seed = std::bit_cast<uint32_t>(node.real("seed", 0.0F));
  return {node.builder(), node.builder().call("random", {}, attrs)};
}

/// The operators whose names end in "Like" take the shape and the default type from their input.
TensorType result_type(const Node& node) {
  if (node.has_input(0)) return {node.dtype("dtype", node.input(0).dtype()), node.input(0).shape()};
  TensorType type = {node.dtype("dtype", DType::kF32), to_shape(node.integers("shape"))};
  for (const Dim& size : type.shape) checked_size(node.builder(), size, "a size in shape");
  return type;
}

Expr convert_uniform(Node& node) {
  const TensorType type = result_type(node);
  const double low = node.real("low", 0.0F);
  return (draw(node, type.shape) * (node.real("high", 1.0F) - low) + low).cast(type.dtype);
}

/// By the Box-Muller transform.
Expr convert_normal(Node& node) {
  const TensorType type = result_type(node);
  const Elementwise radius = (draw(node, type.shape).apply("log") * -2).apply("sqrt");
  const Elementwise standard = radius * (draw(node, type.shape) * (2 * std::numbers::pi)).apply("cos");
  return (standard * node.real("scale", 1.0F) + node.real("mean", 0.0F)).cast(type.dtype);
}

Expr convert_bernoulli(Node& node) {
  const TensorType type = result_type(node);
  const Expr chance = op::cast(node.builder(), node.input(0), DType::kF64);
  return (draw(node, type.shape) < chance).cast(type.dtype);
}

/// A draw falls in the class whose number is how many of the cumulative probabilities lie below it.
Expr convert_multinomial(Node& node) {
  Builder& b = node.builder();
  const Expr logits = op::cast(b, node.input(0), DType::kF64);
  expect_rank(logits.type(), 2, "the input");
  b.require(less(0, logits.dim(1)), "there are {} classes to draw from", {logits.dim(1)}, "give at least one");
  const Dim samples = checked_size(b, node.integer("sample_size", 1), "sample_size");
  CumulateAttrs along_classes;
  along_classes.axis = 1;
  const Expr weights = op::elementwise(b, "exp", {op::sub(b, logits, op::reduce(b, logits, Reducer::kMax, {1}))});
  const Expr bounds = op::unsqueeze(b, b.call("cumulate", {weights}, along_classes), 1);
  const Expr total = op::slice_axis(b, bounds, 2, logits.dim(1) - 1, 1);
  const Expr below = op::elementwise(b, "less", {bounds, op::mul(b, draw(node, {logits.dim(0), samples, 1}), total)});
  const Expr classes = op::reduce(b, op::cast(b, below, node.dtype("dtype", DType::kI32)), Reducer::kSum, {2});
  return op::squeeze(b, classes, 2);
}

KILN_ONNX_CONVERTER("RandomUniform", convert_uniform).keeps_narrow_floats().limits(kSeedLimit);
KILN_ONNX_CONVERTER("RandomUniformLike", convert_uniform).keeps_narrow_floats().limits(kSeedLimit);
KILN_ONNX_CONVERTER("RandomNormal", convert_normal).keeps_narrow_floats().limits(kSeedLimit);
KILN_ONNX_CONVERTER("RandomNormalLike", convert_normal).keeps_narrow_floats().limits(kSeedLimit);
KILN_ONNX_CONVERTER("Bernoulli", convert_bernoulli).since(15).keeps_narrow_floats().limits(kSeedLimit);
KILN_ONNX_CONVERTER("Multinomial", convert_multinomial).since(7).limits(kSeedLimit);

}  // namespace
}  // namespace kiln::onnx_frontend
