// Convolutions in integers, by the templates that floats use.
//
// Winograd's method is exact here. Its matrices are scaled to integers, so that the transformed inputs and weights fit
// int16. The int32 sums may wrap, since arithmetic modulo 2^32 still gives `scale * result` modulo 2^32. The odd part
// of the scale has an inverse, and the power of two leaves up to 6 bits fewer for a result, which the weights must
// allow.
#include "topi/cpu/conv.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ir/ops/quantized.h"
#include "topi/int8/product.h"

namespace kiln::topi::int8 {
namespace {

/// Modulo 2^32, by Newton's iteration, each step of which doubles the bits that are right.
uint32_t inverse_of(uint32_t odd) {
  uint32_t inverse = odd;
  while (inverse * odd != 1) inverse *= 2 - odd * inverse;
  return inverse;
}

/// For a transform of `side` points. With 6 of them the inputs grow 100 times, the most that int16 allows.
WinogradScaling scaling_for(int64_t side) {
  const int multiple = side == 4 ? 2 : side == 5 ? 6 : 24;
  const auto scale = static_cast<uint32_t>(multiple * multiple);
  const int shift = std::countr_zero(scale);
  const auto undo = [=](const Value& scaled) {
    return Halide::reinterpret<int32_t>(scaled * Value(inverse_of(scale >> shift))) >> shift;
  };
  return {.weights = multiple, .last_point = side == 6 ? 4 : 1, .outputs = DType::kU32, .undo = undo};
}

/// The greatest magnitudes that a weight and a result can have.
struct Magnitudes {
  int64_t weight = 0, result = 0;
};

Magnitudes magnitudes_of(const Binding& call) {
  const Expr& zero = call.args[2];
  const int64_t below = zero.is_constant() ? std::llround(zero.to_doubles()[0]) - lowest_byte(zero.dtype()) : 255;
  const int64_t above = zero.is_constant() ? 255 - below : 255;
  const int64_t filters = call.args[1].dim(0).value();
  const int64_t depth = volume(call.args[1].shape()).value() / filters;
  Magnitudes most;
  with_weights(call.args[1], [&](const auto* weights) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      int64_t positive = 0, negative = 0;
      for (const auto element : std::span(weights + filter * depth, depth)) {
        const auto weight = static_cast<int64_t>(element);
        positive += std::max<int64_t>(weight, 0);
        negative -= std::min<int64_t>(weight, 0);
        most.weight = std::max(most.weight, std::abs(weight));
      }
      most.result = std::max({most.result, positive * above + negative * below, positive * below + negative * above});
    }
  });
  return most;
}

bool is_exact(int64_t side, int64_t taps, const Magnitudes& most) {
  const WinogradScaling scaling = scaling_for(side);
  double growth = 0;
  for (const std::vector<double>& row : winograd_weight_matrix(side - taps + 1, taps, scaling)) {
    double sum = 0;
    for (const double factor : row) sum += std::abs(factor);
    growth = std::max(growth, sum);
  }
  const int lost_bits = 2 * std::countr_zero(static_cast<uint32_t>(scaling.weights));
  return growth * growth * static_cast<double>(most.weight) <= std::numeric_limits<int16_t>::max() &&
         most.result <= std::numeric_limits<int32_t>::max() >> lost_bits;
}

bool winograd(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  if (!conv || !call.operand_strides(0)[3].is(1) || !suits_winograd(*conv, call.target())) return false;
  IntegerProduct product(call, arithmetic_for(call.target(), DType::kI16));
  if (conv->channels % product.arithmetic().members != 0) return false;
  const Magnitudes most = magnitudes_of(call.head());
  const int64_t taps = conv->x.phase_taps();
  Ints sizes = winograd_sizes(*conv);
  std::erase_if(sizes, [&](int64_t size) { return !is_exact(size + taps - 1, taps, most); });
  if (sizes.empty()) return false;
  const Arithmetic direct = arithmetic_for(call.target(), call.head().args[1].dtype());
  const std::optional<WinogradPlan> plan = plan_winograd(*conv, call, sizes, product.arithmetic(), direct);
  if (plan) build_winograd(call, *conv, *plan, product, scaling_for(plan->size + taps - 1));
  return plan.has_value();
}

bool direct(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  if (!conv || conv->is_mostly_gaps()) return false;
  // The words of a channels-first input run along a row of the window.
  const int64_t depth = call.operand_strides(0)[3].is(1) ? conv->channels / conv->groups : 1;
  IntegerProduct product(call, arithmetic_for(call.target(), call.head().args[1].dtype(), conv->x.output, depth));
  build_direct(call, *conv, product);
  return true;
}

KILN_VARIANT("integer_conv", "integer_winograd", 30, winograd).of_any_type();
KILN_VARIANT("integer_conv", "integer_direct", 40, direct).of_any_type();

}  // namespace
}  // namespace kiln::topi::int8
