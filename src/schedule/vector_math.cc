#include "schedule/vector_math.h"

#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>
#include <optional>
#include <string>

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using Value = Halide::Expr;
using std::numbers::pi;

/// Adding this rounds a float64 to an integer, and leaves that in the low bits.
constexpr double kRounder = 0x1.8p52;
constexpr int kMantissaBits = 52, kBias = 1023;
/// Up to here, the multiples of pi/2 that are taken off an angle are exact.
constexpr float kLargestAngle = 0x1p20F;

Value like(const Value& x, double number) { return hi::make_const(x.type(), number); }
Value bits_of(const Value& x) { return Halide::reinterpret(x.type().with_code(Halide::Type::UInt), x); }
Value from_bits(const Value& bits) { return Halide::reinterpret(bits.type().with_code(Halide::Type::Float), bits); }
Value word(const Value& x, uint64_t bits) { return hi::make_const(x.type().with_code(Halide::Type::UInt), bits); }

Value sign_bit(const Value& x) { return bits_of(x) & word(x, uint64_t{1} << 63); }
Value magnitude(const Value& x) { return from_bits(bits_of(x) & word(x, ~uint64_t{0} >> 1)); }
Value flipped(const Value& x, const Value& sign) { return from_bits(bits_of(x) ^ sign); }
Value root(const Value& x) { return hi::Call::make(x.type(), "sqrt_f64", {x}, hi::Call::PureExtern); }

Value series(const Value& x, int terms, const std::function<double(int)>& coefficient) {
  Value sum = like(x, coefficient(terms - 1));
  for (int power = terms - 2; power >= 0; --power) sum = sum * x + like(x, coefficient(power));
  return sum;
}

double alternating(int power) { return power % 2 == 0 ? 1 : -1; }

/// `x` is not denormal, as no float32 is once it is widened.
Value logarithm(const Value& x) {
  // x = 2^exponent * m, with m between the square roots of 1/2 and 2.
  constexpr uint64_t kOne = std::bit_cast<uint64_t>(1.0);
  const Value field = (bits_of(x) + word(x, kOne - std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2))) >> kMantissaBits;
  const Value exponent = from_bits(field | bits_of(like(x, kRounder))) - like(x, kRounder + kBias);
  const Value m = from_bits(bits_of(x) - (field << kMantissaBits) + word(x, kOne));
  const Value s = (m - 1) / (m + 1);
  const Value finite =
      exponent * like(x, std::numbers::ln2) + s * series(s * s, 7, [](int k) { return 2.0 / (2 * k + 1); });
  return select(x > 0, select(x < like(x, INFINITY), finite, x), select(x == 0, like(x, -INFINITY), like(x, NAN)));
}

/// exp(x) = scale * (1 + rest).
struct Exponential {
  explicit Exponential(const Value& x) {
    const Value most = like(x, 200), least = like(x, -200);
    const Value bounded = select(x < least, least, select(most < x, most, x));
    const Value shifted = bounded * like(x, std::numbers::log2e) + like(x, kRounder + kBias);
    const Value r = bounded - (shifted - like(x, kRounder + kBias)) * like(x, std::numbers::ln2);
    scale = from_bits(bits_of(shifted) << kMantissaBits);
    rest = r * series(r, 8, [](int k) { return 1 / std::tgamma(k + 2); });
  }
  [[nodiscard]] Value whole() const { return scale * rest + scale; }
  [[nodiscard]] Value less_one() const { return scale * rest + (scale - 1); }

  Value scale, rest;
};

/// sin(x), or cos(x) as the sine a quarter of a turn on.
Value sine(const Value& x, bool is_cosine) {
  constexpr double kPiHigh = 0x1.921FB544p1, kPiLow = 0x1.0B4611A626331p-33;
  const Value turns = x * like(x, 1 / pi);
  const Value shifted = (is_cosine ? turns + like(x, 0.5) : turns) + like(x, kRounder);
  Value n = shifted - like(x, kRounder);
  if (is_cosine) n = n - like(x, 0.5);
  const Value r = (x - n * like(x, kPiHigh)) - n * like(x, kPiLow);
  const Value within = r * series(r * r, 7, [](int k) { return alternating(k) / std::tgamma(2 * k + 2); });
  return flipped(within, bits_of(shifted) << 63);
}

/// atan2(y, x) where neither is negative.
Value angle(const Value& y, const Value& x) {
  const Value eighth = like(x, std::numbers::sqrt2 - 1);
  const Value is_flat = y < x * eighth, is_steep = x < y * eighth;
  const Value t = select(is_flat, y, is_steep, x * -1, y - x) / select(is_flat, x, is_steep, y, y + x);
  const Value base = select(is_flat, like(x, 0), is_steep, like(x, pi / 2), like(x, pi / 4));
  return base + t * series(t * t, 11, [](int k) { return alternating(k) / (2 * k + 1); });
}

Value power(const Value& x, const Value& y) {
  const auto is_whole = [](const Value& size) {
    const Value large = like(size, 0x1p52);
    return large < size || (size + large) - large == size;
  };
  const Value base = magnitude(x), is_integer = is_whole(magnitude(y));
  const Value is_odd = is_integer && !is_whole(magnitude(y) * like(y, 0.5));
  const Value is_one = y == 0 || x == 1 || (base == 1 && is_integer);
  const Value positive = select(is_one, like(x, 1), Exponential(y * logarithm(base)).whole());
  return select(x < 0 && like(x, -INFINITY) < x && !is_integer, like(x, NAN),
                flipped(positive, select(is_odd, sign_bit(x), word(x, 0))));
}

/// For a small whole exponent, where float64 cannot overflow.
std::optional<Value> repeated_product(const Value& x, const Value& exponent) {
  const std::optional<double> count = hi::as_const_float(exponent);
  if (!count || *count != std::round(*count) || *count == 0 || std::abs(*count) > 6) return std::nullopt;
  Value product = x;
  for (int factor = 1; factor < std::abs(*count); ++factor) product = product * x;
  return *count < 0 ? 1 / product : product;
}

using Function = std::function<Value(const Value&)>;

/// From a function's values where x is not negative.
Function odd(const Function& positive) {
  return [=](const Value& x) { return flipped(positive(magnitude(x)), sign_bit(x)); };
}

/// For a function that rounds to x itself below `least`, where the formula would lose its bits or its sign.
Function near_zero_itself(double least, const Function& formula) {
  return [=](const Value& x) { return select(magnitude(x) < like(x, least), x, formula(x)); };
}

const std::map<std::string, Function>& unary_functions() {
  static const std::map<std::string, Function> functions = {
      {"logf", logarithm},
      {"log1pf", near_zero_itself(0x1p-27, [](const Value& x) { return logarithm(1 + x); })},
      {"expm1f", near_zero_itself(0x1p-27, [](const Value& x) { return Exponential(x).less_one(); })},
      {"sinf", [](const Value& x) { return sine(x, false); }},
      {"cosf", [](const Value& x) { return sine(x, true); }},
      {"tanf", [](const Value& x) { return sine(x, false) / sine(x, true); }},
      {"asinf", odd([](const Value& x) { return angle(x, root(1 - x * x)); })},
      {"acosf",
       [](const Value& x) {
         const Value acute = angle(root(1 - x * x), magnitude(x));
         return select(x < 0, like(x, pi) - acute, acute);
       }},
      {"atanf", odd([](const Value& x) { return angle(x, like(x, 1)); })},
      {"sinhf", odd([](const Value& x) {
         const Value u = Exponential(x).less_one();
         return (u + u / (u + 1)) * like(x, 0.5);
       })},
      {"coshf",
       [](const Value& x) {
         const Value e = Exponential(x).whole();
         return (e + 1 / e) * like(x, 0.5);
       }},
      {"asinhf", near_zero_itself(0x1p-13, odd([](const Value& x) { return logarithm(x + root(x * x + 1)); }))},
      {"acoshf", [](const Value& x) { return select(x < 1, like(x, NAN), logarithm(x + root(x * x - 1))); }},
      {"atanhf", near_zero_itself(0x1p-13, [](const Value& x) { return logarithm((1 + x) / (1 - x)) * like(x, 0.5); })},
  };
  return functions;
}

/// `result` in the lanes where the angle is not too large for it, and libm's in the others. Those are rare, so libm
/// is called behind a branch.
Value unless_too_large(const Value& result, const hi::Call& call, const Value& x) {
  const Value is_large = Halide::abs(x) > kLargestAngle;
  Value has_large = is_large;
  if (x.type().is_vector()) has_large = hi::VectorReduce::make(hi::VectorReduce::Or, is_large, 1);
  const Value exact = hi::Call::make(call.type, call.name, {x}, call.call_type);
  const Value either =
      hi::Call::make(call.type, hi::Call::if_then_else, {has_large, exact, x}, hi::Call::PureIntrinsic);
  return select(is_large, either, result);
}

class Lowering : public hi::IRMutator {
  using IRMutator::visit;

  Value visit(const hi::Call* call) override {
    if (!is_vector_math(*call)) return IRMutator::visit(call);
    std::vector<Value> operands, wide;
    for (const Value& argument : call->args) {
      operands.push_back(hi::Variable::make(argument.type(), hi::unique_name("operand")));
      wide.push_back(Halide::cast(call->type.with_bits(64), operands.back()));
    }
    Value result;
    if (call->name != "powf") {
      result = unary_functions().at(call->name)(wide[0]);
    } else {
      result = repeated_product(wide[0], call->args[1]).value_or(power(wide[0], wide[1]));
    }
    result = hi::common_subexpression_elimination(Halide::cast(call->type, result));
    if (call->name == "sinf" || call->name == "cosf" || call->name == "tanf")
      result = unless_too_large(result, *call, operands[0]);
    for (size_t i = 0; i < operands.size(); ++i)
      result = hi::Let::make(operands[i].as<hi::Variable>()->name, mutate(call->args[i]), result);
    return result;
  }
};

}  // namespace

bool is_vector_math(const hi::Call& call) {
  return call.call_type == hi::Call::PureExtern && (call.name == "powf" || unary_functions().contains(call.name));
}

hi::Stmt lower_vector_math(const hi::Stmt& lowered) { return Lowering().mutate(lowered); }

}  // namespace kiln
