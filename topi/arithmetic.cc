#include "topi/arithmetic.h"

#include <cmath>

#include "topi/math.h"

namespace kiln::topi {
namespace {

using Halide::Internal::make_const;
using Halide::Internal::make_one;
using Halide::Internal::make_zero;

/// The bits of a signed integer as an unsigned one; any other value as it is.
Value wrapping(const Value& x) {
  return x.type().is_int() ? Halide::reinterpret(x.type().with_code(Halide::Type::UInt), x) : x;
}

Value typed_like(const Value& like, const Value& x) {
  return x.type() == like.type() ? x : Halide::reinterpret(like.type(), x);
}

Value magnitude(const Value& x) { return wrapping(select(x < 0, negate(x), x)); }

Value negate_if(const Value& condition, const Value& x) { return select(condition, negate(x), x); }

Value integer_power(const Value& base, const Value& exponent) {
  // A larger exponent overflows unless the base is 0, 1 or -1, and then only its parity matters.
  constexpr int kExponentBits = 6;
  const Value one = make_one(base.type());
  const Value large = make_const(base.type(), (1 << kExponentBits) - 2) | (exponent & one);
  const Value steps = select(wrapping(exponent) < (1 << kExponentBits), exponent, large);
  Value result = one;
  Value square = base;
  for (int bit = 0; bit < kExponentBits; ++bit) {
    result = multiply(result, select((steps & make_const(base.type(), 1 << bit)) != 0, square, one));
    square = multiply(square, square);
  }
  if (base.type().is_uint()) return result;
  return select(exponent < 0 && base != 1 && base != -1, make_zero(base.type()), result);
}

}  // namespace

Value add(const Value& a, const Value& b) {
  return a.type().is_bool() ? a || b : typed_like(a, wrapping(a) + wrapping(b));
}

Value subtract(const Value& a, const Value& b) { return typed_like(a, wrapping(a) - wrapping(b)); }

Value multiply(const Value& a, const Value& b) {
  return a.type().is_bool() ? a && b : typed_like(a, wrapping(a) * wrapping(b));
}

Value negate(const Value& x) {
  // Halide spells -x as 0 - x, which loses the sign of a zero.
  return x.type().is_float() ? x * constant_like(x, -1) : subtract(make_zero(x.type()), x);
}

Value divide(const Value& a, const Value& b) {
  // Halide refuses to divide a float by a constant zero. The product with its reciprocal, an infinity, is the same.
  if (const auto divisor = Halide::Internal::as_const_float(b); divisor && *divisor == 0)
    return a * constant_like(a, std::copysign(INFINITY, *divisor));
  if (!a.type().is_int()) return a / b;
  return negate_if((a < 0) != (b < 0), typed_like(a, magnitude(a) / magnitude(b)));
}

Value remainder(const Value& a, const Value& b) {
  if (a.type().is_float()) return libm("fmod", {a, b});
  if (a.type().is_uint()) return a % b;
  return negate_if(a < 0, typed_like(a, magnitude(a) % magnitude(b)));
}

Value modulo(const Value& a, const Value& b) {
  const Value rest = remainder(a, b);
  return a.type().is_uint() ? rest : select(rest != 0 && (rest < 0) != (b < 0), add(rest, b), rest);
}

Value power(const Value& base, const Value& exponent) {
  return base.type().is_float() ? libm("pow", {base, exponent}) : integer_power(base, exponent);
}

Value greater_of(const Value& a, const Value& b) {
  if (a.type().is_bool()) return a || b;
  return a.type().is_float() ? maximum(a, b) : Halide::max(a, b);
}

Value lesser_of(const Value& a, const Value& b) {
  if (a.type().is_bool()) return a && b;
  return a.type().is_float() ? minimum(a, b) : Halide::min(a, b);
}

}  // namespace kiln::topi
