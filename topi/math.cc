// The coefficients are minimax fits. tests/topi/math_test.cc holds each function to the error that math.h states.
#include "topi/math.h"

#include <cmath>
#include <initializer_list>

namespace kiln::topi {
namespace {

/// Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
constexpr float kRounder = 0x1.8p23F + 127;
constexpr float kLog2E = 1.44269504F;
/// Below this, exp rounds to 0.
constexpr float kLeastExponent = -104.5F;
/// Where 2^n would be denormal or overflow, its exponent is moved by this much, and the result is scaled back.
constexpr int kSpareBits = 32;

Value power_of_two(const Value& shifted) {
  return Halide::reinterpret<float>(Halide::reinterpret<uint32_t>(shifted) << 23);
}

bool is_single(const Value& x) { return x.type() == Halide::Float(32); }

bool is_number(const Value& x) {
  const auto constant = Halide::Internal::as_const_float(x);
  return constant && !std::isnan(*constant);
}

Value classify(std::string_view test, const Value& x) {
  using Halide::Internal::Call;
  return Call::make(Halide::Bool(), fmt::format("{}_f{}", test, x.type().bits()), {x}, Call::PureExtern);
}

/// The highest power comes first. `scale` multiplies every coefficient.
Value polynomial(const Value& x, std::initializer_list<float> coefficients, float scale = 1) {
  Value sum;
  for (const float coefficient : coefficients)
    sum = sum.defined() ? sum * x + coefficient * scale : Value(coefficient * scale);
  return sum;
}

/// Keeps NaN, and still takes one instruction for each bound.
Value limited(const Value& x, float low, float high) {
  const Value raised = Halide::select(x < low, low, x);
  return Halide::select(high < raised, high, raised);
}

/// exp(x) = 2^(n + bias) * (2^-bias * exp(r)), with n = round(x / ln 2).
struct Exponential {
  Exponential(const Value& x, int bias) : shifted(x * kLog2E + (kRounder + static_cast<float>(bias))) {
    const Value n = shifted - (kRounder + static_cast<float>(bias));
    const Value r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
    mantissa = polynomial(r, {0.01658040784F, 0.0837961808F, 0.33335277F, 0.999982968F, 1.999999412F, 2},
                          std::ldexp(1.0F, -1 - bias));
  }

  /// With n + bias as power_of_two takes it.
  Value shifted;
  Value mantissa;
};

}  // namespace

Value exp(const Value& x) {
  if (!is_single(x)) return libm("exp", {x});
  // No one bias keeps 2^n normal from the least denormal result to the overflow, so it is applied in two halves.
  const Exponential parts(limited(x, kLeastExponent, 88.8F), 0);
  const Value sum_of_fields = Halide::reinterpret<uint32_t>(parts.shifted) + 127;
  const Value half = sum_of_fields >> 1;
  const auto factor = [](const Value& field) { return Halide::reinterpret<float>(field << 23); };
  return parts.mantissa * factor(half) * factor(sum_of_fields - half);
}

Value exp_of_nonpositive(const Value& x, bool flushes) {
  if (!is_single(x)) return libm("exp", {x});
  // With `flushes`, the exponent field of 2^(n - 1) is 0 at -87.3, so all lower inputs give exactly 0.
  const float least = flushes ? -87.3F : kLeastExponent;
  const Exponential parts(Halide::select(x < least, least, x), flushes ? -1 : kSpareBits);
  return parts.mantissa * power_of_two(parts.shifted);
}

Value erf(const Value& x) {
  if (!is_single(x)) return libm("erf", {x});
  // At 4.25 the quotient is past 1, so the result there is exactly 1.
  const Value bounded = limited(x, -4.25F, 4.25F);
  const Value square = bounded * bounded;
  const Value above =
      polynomial(square, {1.98674539e-06F, 0.000284567143F, 0.00388345299F, 0.0531020757F, 0.193547766F, 1.12837914F});
  const Value below =
      polynomial(square, {3.74198577e-05F, 0.00118559537F, 0.0152074695F, 0.115351093F, 0.504859797F, 1});
  return limited(bounded * above / below, -1, 1);
}

Value tanh(const Value& x) {
  if (!is_single(x)) return libm("tanh", {x});
  const Value bounded = limited(x, -10, 10);
  const Value square = bounded * bounded;
  const Value above = polynomial(square, {1.33543739e-08F, 2.06088753e-05F, 0.00349557554F, 0.13381015F, 1});
  const Value below = polynomial(square, {7.77644083e-07F, 0.000328561425F, 0.0258769343F, 0.467143306F, 1});
  return limited(bounded * above / below, -1, 1);
}

Value sigmoid(const Value& x) {
  const Value one = constant_like(x, 1);
  if (!is_single(x)) return one / (one + topi::exp(constant_like(x, 0) - x));
  // Computes exp in base 2 throughout, which saves three instructions in the commonest epilogue of all. Numerator and
  // denominator are both scaled down, so that the denominator overflows only where the result rounds to 0.
  constexpr float kShifter = kRounder - kSpareBits - 1;
  const float unit = std::ldexp(1.0F, -kSpareBits);
  const Value scaled = limited(x, -111, 60) * -kLog2E;
  const Value shifted = scaled + kShifter;
  const Value fraction = scaled - (shifted - kShifter);
  const Value doubled =
      polynomial(fraction, {0.00265290998F, 0.0193430997F, 0.11101469F, 0.480444831F, 1.38629395F, 2});
  return unit / (doubled * power_of_two(shifted) + unit);
}

Value libm(const std::string& name, const std::vector<Value>& args) {
  const Halide::Type type = args.at(0).type();
  return Halide::Internal::Call::make(type, is_single(args[0]) ? name + "f" : name, args,
                                      Halide::Internal::Call::PureExtern);
}

Value is_nan(const Value& x) { return classify("is_nan", x); }
Value is_inf(const Value& x) { return classify("is_inf", x); }

Value without_sign(const Value& x) {
  if (x.type().bits() != 64) return Halide::abs(x);
  return Halide::reinterpret<double>(Halide::reinterpret<uint64_t>(x) & Value(~uint64_t{0} >> 1));
}

Value maximum(const Value& a, const Value& b) {
  if (a.type().is_bool()) return a || b;
  if (!a.type().is_float()) return Halide::max(a, b);
  if (is_number(b)) return Halide::select(a < b, b, a);
  return Halide::select(topi::is_nan(b), b, Halide::select(a < b, b, a));
}

Value minimum(const Value& a, const Value& b) {
  if (a.type().is_bool()) return a && b;
  if (!a.type().is_float()) return Halide::min(a, b);
  if (is_number(b)) return Halide::select(b < a, b, a);
  return Halide::select(topi::is_nan(b), b, Halide::select(b < a, b, a));
}

Value rounded(const Value& x) {
  namespace hi = Halide::Internal;
  if (!x.type().is_float() || x.as<hi::Mul>() == nullptr) return x;
  // Adds a -0.0 that the optimiser cannot see. That changes no value, but the product now fuses with this addition, and
  // so with no later one.
  return x + Halide::cast(x.type(), hi::Call::make(Halide::Float(32), kNegativeZero, {}, hi::Call::PureExtern));
}

Value constant_like(const Value& like, double value) { return Halide::Internal::make_const(like.type(), value); }

}  // namespace kiln::topi
