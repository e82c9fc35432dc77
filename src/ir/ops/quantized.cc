#include "ir/ops/quantized.h"

#include <algorithm>

#include "ir/elements.h"
#include "ir/ops/checks.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/result_shapes.h"

namespace kiln {
namespace {

void expect_bytes(const TensorType& type, std::string_view role) {
  if (!is_byte(type.dtype)) throw error("{} must hold u8 or i8, but is {}", role, type).help("quantize it first");
}

TensorType quantize_relation(Relation& rel) {
  require_operands(rel, 3);
  expect_dtype(rel.tensor(0), DType::kF32, "the input");
  expect_dtype(rel.tensor(1), DType::kF32, "the scale");
  expect_bytes(rel.tensor(2), "the zero point");
  return {rel.tensor(2).dtype, elementwise_shape(rel, 3)};
}

TensorType dequantize_relation(Relation& rel) {
  require_operands(rel, 3);
  expect_bytes(rel.tensor(0), "the input");
  expect_dtype(rel.tensor(1), DType::kF32, "the scale");
  expect_dtype(rel.tensor(2), rel.tensor(0).dtype, "the zero point");
  return {DType::kF32, elementwise_shape(rel, 3)};
}

/// The zero point is the last of `count` operands.
void check_input(Relation& rel, int count) {
  require_operands(rel, count);
  expect_bytes(rel.tensor(0), "the input");
  expect_dtype(rel.tensor(count - 1), rel.tensor(0).dtype, "the zero point");
  expect_rank(rel.tensor(count - 1), 0, "the zero point");
}

void check_product(Relation& rel) {
  check_input(rel, 3);
  if (rel.tensor(1).dtype != DType::kI16) expect_dtype(rel.tensor(1), DType::kI8, "the weight");
}

TensorType integer_conv_relation(Relation& rel) {
  check_product(rel);
  return {DType::kI32, conv_shape(rel)};
}

TensorType integer_matmul_relation(Relation& rel) {
  check_product(rel);
  return {DType::kI32, matmul_shape(rel)};
}

TensorType integer_sum_relation(Relation& rel) {
  check_input(rel, 2);
  const auto& attrs = rel.attrs<ReduceAttrs>();
  Shape shape = rel.tensor(0).shape;
  if (attrs.reducer != Reducer::kSum || attrs.reduced.size() != shape.size() || !is_static(attrs.reduced)) {
    throw error("integer_sum takes the reducer sum, and a constant condition for each of {} axes", shape.size());
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!attrs.reduced[axis].is(0)) shape[axis] = 1;
  }
  return {DType::kI32, shape};
}

TensorType quantization_grid_relation(Relation& rel) {
  require_operands(rel, 1);
  expect_dtype(rel.tensor(0), DType::kF32, "the input");
  expect_rank_at_least(rel.tensor(0), 1, "the input");
  return {DType::kF32, {2}};
}

KILN_OP("quantization_grid", quantization_grid_relation)
    .fusion(Fusion::kAnchor)
    .describe(
        "quantization_grid(x): The scale and the zero point with which u8 spans 0 and all of x, as f32[2]. The scale "
        "is 1 if x holds only zeros.");
KILN_OP("quantize", quantize_relation)
    .fusion(Fusion::kElementwise)
    .describe("quantize(x, scale, zero): `round(x / scale) + zero`, saturated to the type of zero, which is u8 or i8.");
KILN_OP("dequantize", dequantize_relation)
    .fusion(Fusion::kElementwise)
    .describe("dequantize(q, scale, zero): `(q - zero) * scale`, as f32.");
KILN_OP("integer_conv", integer_conv_relation)
    .attrs<ConvAttrs>()
    .fusion(Fusion::kAnchor)
    .describe(
        "integer_conv(x, w, zero): `conv(x - zero, w)`, as i32, with operands as for integer_matmul. Padding adds "
        "nothing.");
KILN_OP("integer_matmul", integer_matmul_relation)
    .fusion(Fusion::kAnchor)
    .describe(
        "integer_matmul(x, w, zero): `matmul(x - zero, w)`, as i32. x is u8 or i8, and zero has its type and rank 0. w "
        "is i8, or i16 from -255 to 255 where subtracting its own zero point took it out of that range.");
KILN_OP("integer_sum", integer_sum_relation)
    .attrs<ReduceAttrs>()
    .fusion(Fusion::kAnchor)
    .permute([](const Binding& call, const Ints& perm) { return Op::get("reduce").permute_rule(call, perm); })
    .describe("integer_sum(x, zero): The sum of `x - zero`, as i32. x is u8 or i8, and zero has its type and rank 0.");

template <typename Byte>
std::vector<int16_t> differences(const Expr& weights, const Expr& zero) {
  const std::span<const Byte> values = weights.elements<Byte>();
  const std::span<const Byte> zeros = zero.elements<Byte>();
  std::vector<int16_t> result(values.begin(), values.end());
  if (std::ranges::all_of(zeros, [&](Byte other) { return other == zeros[0]; })) {
    for (int16_t& value : result) value = static_cast<int16_t>(value - zeros[0]);
    return result;
  }
  const Ints sizes = to_ints(weights.shape());
  const Ints zero_sizes = to_ints(zero.shape());
  for (int64_t i = 0; i < std::ssize(result); ++i) {
    int64_t at = 0;
    for (int64_t axis = weights.rank() - 1, rest = i, stride = 1; axis >= 0; --axis) {
      if (zero_sizes[axis] > 1) at += rest % sizes[axis] * stride;
      rest /= sizes[axis];
      stride *= zero_sizes[axis];
    }
    result[i] = static_cast<int16_t>(result[i] - zeros[at]);
  }
  return result;
}

}  // namespace

Expr centered_weights(const Expr& weights, const Expr& zero) {
  if (weights.dtype() == DType::kI8 && is_filled_with(zero, 0)) return weights;
  const std::vector<int16_t> wide =
      weights.dtype() == DType::kU8 ? differences<uint8_t>(weights, zero) : differences<int8_t>(weights, zero);
  const Ints shape = to_ints(weights.shape());
  const bool fits = std::ranges::all_of(wide, [](int16_t value) { return value >= -128 && value <= 127; });
  return fits ? Expr::constant(DType::kI8, shape, std::vector<int8_t>(wide.begin(), wide.end()))
              : Expr::constant(DType::kI16, shape, wide);
}

Expr op::quantize(Builder& b, const Expr& x, const Expr& scale, const Expr& zero) {
  return elementwise(b, "quantize", {x, scale, zero});
}

op::DynamicallyQuantized op::quantize_dynamically(Builder& b, const Expr& x) {
  const Expr grid = b.call("quantization_grid", {x.rank() == 0 ? reshape(b, x, {1}) : x});
  const auto number = [&](int index) { return reshape(b, slice_axis(b, grid, 0, index, 1), {}); };
  const Expr scale = number(0);
  const Expr zero = cast(b, number(1), DType::kU8);
  return {quantize(b, x, scale, zero), scale, zero};
}

Expr op::dequantize(Builder& b, const Expr& q, const Expr& scale, const Expr& zero) {
  const auto fits = [&](const Expr& operand) {
    const auto broadcasts = [](const Dim& own, const Dim& whole) { return own.is(1) || own == whole; };
    return operand.rank() == 0 || std::ranges::equal(operand.shape(), q.shape(), broadcasts);
  };
  const bool may_be_weights = q.is_constant() && q.rank() >= 2 && is_byte(q.dtype()) && zero.dtype() == q.dtype() &&
                              scale.dtype() == DType::kF32 && fits(scale) && fits(zero);
  if (!may_be_weights) return elementwise(b, "dequantize", {q, scale, zero});
  // Builder::call would fold small ones at once, before any pass had seen that they are integers.
  Expr result = Expr::variable({DType::kF32, q.shape()});
  b.append({.op = &Op::get("dequantize"), .args = {q, scale, zero}, .results = {result}, .span = b.span()});
  return result;
}

}  // namespace kiln
