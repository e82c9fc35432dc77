#include "topi/quantized.h"

#include "ir/ops/quantized.h"

namespace kiln::topi {
namespace {

/// Adding this to a float below 2^22 rounds it to an integer, halves to even, which is then the sum's low bits.
constexpr float kRounder = 0x1.8p23F;
constexpr int32_t kRounderBits = 0x4B400000;

Value as_i32(const Value& x) { return Halide::cast<int32_t>(x); }

/// What `quantize` rounds.
Value steps_at(const Compute& c, const Indices& at) {
  const Value x = broadcast_read(c.input(0), at);
  const Value scale = broadcast_read(c.input(1), at);
  return Halide::Internal::is_const_one(scale) ? x : x / scale;
}

Tensor quantize(const Compute& c) {
  return c.result([c](const Indices& at) {
    const Value steps = steps_at(c, at);
    // The bits of a positive float rise with it, so only the lower end needs a bound before the narrowing saturates.
    // NaN takes that bound.
    constexpr float kFarBelow = -512;
    const Value bits = Halide::reinterpret<int32_t>(Halide::select(kFarBelow < steps, steps, kFarBelow) + kRounder);
    const Value whole = bits + (as_i32(broadcast_read(c.input(2), at)) - kRounderBits);
    return Halide::saturating_cast(halide_type(c.result_type().dtype), whole);
  });
}

Tensor dequantize(const Compute& c) {
  return c.result([c](const Indices& at) {
    const Value steps = as_i32(broadcast_read(c.input(0), at)) - as_i32(broadcast_read(c.input(2), at));
    return Halide::cast<float>(steps) * broadcast_read(c.input(1), at);
  });
}

/// The operator `plain` on int32 operands, with the zero point taken from the first.
Tensor in_int32(const Compute& c, const std::string& plain) {
  const Tensor x = c.input(0);
  const Tensor zero = c.inputs().back();
  std::vector<Tensor> operands;
  operands.emplace_back(TensorType{DType::kI32, x.shape()},
                        [=](const Indices& at) { return as_i32(x(at)) - as_i32(zero({})); });
  if (c.inputs().size() == 3) {
    operands.emplace_back(TensorType{DType::kI32, c.input(1).shape()},
                          [w = c.input(1)](const Indices& at) { return as_i32(w(at)); });
  }
  return dmlc::Registry<ComputeEntry>::Find(plain)->body(Compute(c.pipeline(), c.call(), std::move(operands))).front();
}

Tensor integer_conv(const Compute& c) { return in_int32(c, "conv"); }
Tensor integer_matmul(const Compute& c) { return in_int32(c, "matmul"); }
Tensor integer_sum(const Compute& c) { return in_int32(c, "reduce"); }

KILN_COMPUTE("quantize", quantize);
KILN_COMPUTE("dequantize", dequantize);
KILN_COMPUTE("integer_conv", integer_conv);
KILN_COMPUTE("integer_matmul", integer_matmul);
KILN_COMPUTE("integer_sum", integer_sum);

}  // namespace

Tensor quantize_by_truncating(const Compute& c) {
  return c.result([c](const Indices& at) {
    const DType dtype = c.result_type().dtype;
    const Value steps = steps_at(c, at);
    const Value zero = broadcast_read(c.input(2), at);
    const Value lowest = lowest_byte(dtype) - as_i32(zero);
    const Value bound = Halide::cast<float>(lowest);
    const Value bits = Halide::reinterpret<int32_t>(Halide::select(bound < steps, steps, bound) + kRounder);
    return Halide::cast(halide_type(dtype), Halide::min(bits, lowest + (kRounderBits + 255))) + zero;
  });
}

}  // namespace kiln::topi
