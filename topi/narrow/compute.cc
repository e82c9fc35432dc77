#include "topi/narrow/compute.h"

#include "topi/compute.h"
#include "topi/narrow_float.h"

namespace kiln::topi::narrow {
namespace {

constexpr float kMostSteps = 127;

Value code_of(const Tensor& packed, const Value& row, const Value& index, int bits) {
  const auto byte = [&](const Value& at) { return Halide::cast<uint32_t>(packed({row, at})); };
  if (bits < 8) {
    const int in_byte = 8 / bits;
    return byte(index / in_byte) >> Halide::cast<uint32_t>(index % in_byte * bits) & ((1 << bits) - 1);
  }
  Value code = byte(index * (bits / 8));
  for (int i = 1; i < bits / 8; ++i) code = code | byte(index * (bits / 8) + i) << (8 * i);
  return code;
}

Value weight(const Compute& c, const Value& row, const Value& k) {
  const auto& attrs = c.attrs<NarrowAttrs>();
  const int bits = bit_width(attrs.coding);
  const Value code = code_of(c.input(1), row, k, bits);
  if (attrs.coding == Coding::kF32) return Halide::reinterpret<float>(code);
  if (is_float(attrs.coding))
    return decode_float(Halide::cast<uint16_t>(code), attrs.coding == Coding::kF16 ? DType::kF16 : DType::kBF16);

  const Value block = k / static_cast<int>(attrs.block);
  const Tensor& zeros = c.input(3);
  const Value zero = zeros.dtype() == DType::kU8 ? Halide::cast<float>(code_of(zeros, row, block, bits))
                                                 : zeros(zeros.rank() == 0 ? Indices() : Indices{row, block});
  const Value unscaled = is_integer(attrs.coding) ? Halide::cast<float>(code) - zero : looked_up(code, attrs.coding);
  return unscaled * c.input(2)({row, block});
}

Indices with_last(Indices at, const Value& last) {
  at.back() = last;
  return at;
}

Tensor rounded_input(const Compute& c) {
  const Tensor x = c.input(0);
  const auto& attrs = c.attrs<NarrowAttrs>();
  const auto depth = static_cast<int>(attrs.depth), block = static_cast<int>(std::min(attrs.block, attrs.depth));
  Axes axes = numbered_axes("d", x.shape());
  axes.back().extent = attrs.blocks();
  const Tensor peak = c.pipeline().reduce(
      "peak", DType::kI32, axes, {{"k", block}}, 0, [&](const Value& so_far, const Indices& at, const Indices& k) {
        return Halide::max(so_far, magnitude_bits(x(with_last(at, Halide::min(at.back() * block + k[0], depth - 1)))));
      });
  return c.pipeline().map("rounded", DType::kF32, numbered_axes("d", x.shape()), [&](const Indices& at) {
    const Value own = peak(with_last(at, at.back() / block));
    return Halide::cast<float>(whole_steps(x(at), steps_in_one(own))) * step_for(own);
  });
}

Tensor narrow_matmul(const Compute& c) {
  const auto& attrs = c.attrs<NarrowAttrs>();
  const Tensor x = attrs.rounds_input ? rounded_input(c) : c.input(0);
  return c.pipeline().reduce("sum", DType::kF32, numbered_axes("d", c.result_type().shape), {{"k", attrs.depth}}, 0,
                             [&](const Value& so_far, const Indices& at, const Indices& k) {
                               return so_far + x(with_last(at, k[0])) * weight(c, at.back(), k[0]);
                             });
}

Tensor narrow_gather(const Compute& c) {
  return c.result([c](const Indices& at) {
    const Value index = c.input(0)(Indices(at.begin(), at.end() - 1));
    return weight(c, picked_row(index, c.index(c.input(1).dim(0))), at.back());
  });
}

KILN_COMPUTE("narrow_matmul", narrow_matmul);
KILN_COMPUTE("narrow_gather", narrow_gather);

}  // namespace

Value looked_up(const Value& code, Coding coding, float factor) {
  std::vector<Value> choices;
  for (const float entry : table_of(coding)) choices.emplace_back(entry * factor);
  for (int bit = 1; choices.size() > 1; bit *= 2) {
    const Value is_clear = (code & bit) == 0;
    for (size_t i = 0; i < choices.size() / 2; ++i)
      choices[i] = Halide::select(is_clear, choices[2 * i], choices[2 * i + 1]);
    choices.resize(choices.size() / 2);
  }
  return choices[0];
}

Value picked_row(const Value& index, const Value& count) {
  const Value narrow = Halide::reinterpret<int32_t>(Halide::cast<uint32_t>(index));
  return Halide::max(Halide::min(narrow + Halide::select(narrow < 0, count, 0), count - 1), 0);
}

Value magnitude_bits(const Value& x) { return Halide::reinterpret<int32_t>(x) & 0x7FFFFFFF; }

Value step_for(const Value& peak) { return Halide::reinterpret<float>(peak) * (1 / kMostSteps); }

Value steps_in_one(const Value& peak) {
  // Below this the quotient would overflow, and the block counts as zeros.
  constexpr float kLeast = 1e-36F;
  const Value largest = Halide::reinterpret<float>(peak);
  return Halide::select(kLeast < largest, kMostSteps / largest, 0.0F);
}

Value whole_steps(const Value& x, const Value& steps_in_one) {
  // Adding this rounds to an integer, which is then the sum's low bits.
  constexpr float kRounder = 0x1.8p23F;
  constexpr int32_t kRounderBits = 0x4B400000;
  return Halide::reinterpret<int32_t>(x * steps_in_one + kRounder) - kRounderBits;
}

}  // namespace kiln::topi::narrow
