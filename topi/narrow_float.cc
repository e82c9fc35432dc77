#include "topi/narrow_float.h"

#include <cmath>

#include "topi/math.h"

namespace kiln::topi {
namespace {

using Halide::Internal::make_const;

constexpr int kF32Mantissa = 23;
constexpr int kF32Bias = 127;
constexpr int kF32Infinity = 0x7f800000;
constexpr int kF32NaN = 0x7fc00000;

enum class Specials : uint8_t {
  kIeee,          ///< Infinity follows the largest number, and every later code is NaN.
  kNaNLast,       ///< No infinity; the last code is NaN.
  kNaNMinusZero,  ///< No infinity; NaN has the code of -0.
  kNone,
};

/// A sign, an exponent and a mantissa. Codes are given without the sign.
struct Format {
  int bits, mantissa, bias;
  int largest, nan;
  Specials specials;

  [[nodiscard]] int sign_bit() const { return 1 << (bits - 1); }
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return {16, 10, 15, 0x7bff, 0x7e00, Specials::kIeee};
    case DType::kBF16:
      return {16, 7, 127, 0x7f7f, 0x7fc0, Specials::kIeee};
    case DType::kF8E4M3FN:
      return {8, 3, 7, 0x7e, 0x7f, Specials::kNaNLast};
    case DType::kF8E4M3FNUZ:
      return {8, 3, 8, 0x7f, 0x80, Specials::kNaNMinusZero};
    case DType::kF8E5M2:
      return {8, 2, 15, 0x7b, 0x7e, Specials::kIeee};
    case DType::kF8E5M2FNUZ:
      return {8, 2, 16, 0x7f, 0x80, Specials::kNaNMinusZero};
    case DType::kF4E2M1:
      return {4, 1, 1, 0x7, 0, Specials::kNone};
    default:
      throw InternalError(to_string(dtype) + " is not a narrow float with a mantissa");
  }
}

Value bits_of(const Value& x) { return Halide::reinterpret(Halide::UInt(x.type().bits()), x); }
Value word(int value) { return make_const(Halide::UInt(32), value); }

Value decode_exponent(const Value& code) {
  const Value half_of_least_normal = word(1 << (kF32Mantissa - 1));
  return select(code == 0xff, word(kF32NaN), code == 0, half_of_least_normal, code << kF32Mantissa);
}

Value decode_with_mantissa(const Value& code, const Format& format) {
  const Value magnitude = code & (format.sign_bit() - 1);
  const Value normal = (magnitude << (kF32Mantissa - format.mantissa)) + word((kF32Bias - format.bias) << kF32Mantissa);
  const Value steps = Halide::cast<float>(Halide::cast<int32_t>(magnitude));
  const Value subnormal = bits_of(steps * constant_like(steps, std::ldexp(1.0, 1 - format.bias - format.mantissa)));
  Value result = select(magnitude < (1 << format.mantissa), subnormal, normal);
  result = select(magnitude > format.largest, word(kF32NaN), result);
  if (format.specials == Specials::kIeee) result = select(magnitude == format.largest + 1, word(kF32Infinity), result);
  if (format.specials == Specials::kNaNMinusZero) result = select(code == format.nan, word(kF32NaN), result);
  return result | ((code & format.sign_bit()) << (32 - format.bits));
}

/// e8m0 has no sign, zero or infinity: it is float32's exponent alone.
Value encode_exponent(const Value& x, const CastAttrs& attrs) {
  constexpr int kMantissaMask = (1 << kF32Mantissa) - 1;
  constexpr int kHalf = 1 << (kF32Mantissa - 1);
  const Value magnitude = bits_of(Halide::cast<float>(x)) & 0x7fffffff;
  int carry = 0;
  if (attrs.rounding == ExponentRounding::kUp) carry = kMantissaMask;
  if (attrs.rounding == ExponentRounding::kNearest) carry = kHalf;
  const Value code = select(magnitude <= kHalf, word(0), (magnitude + word(carry)) >> kF32Mantissa);
  return select(magnitude > kF32Infinity, word(0xff), Halide::min(code, attrs.saturate ? 0xfe : 0xff));
}

/// The code of the value nearest to |x|, as if exponents had no upper limit.
Value nearest_code(const Value& x, const Format& format) {
  const bool is_double = x.type().bits() == 64;
  const int mantissa = is_double ? 52 : kF32Mantissa;
  const int bias = is_double ? 1023 : kF32Bias;
  const Value magnitude = bits_of(without_sign(x));
  const auto constant = [&](uint64_t value) { return make_const(magnitude.type(), value); };

  const int dropped = mantissa - format.mantissa;
  const Value just_under_half = constant((uint64_t{1} << (dropped - 1)) - 1);
  const Value rounded = (magnitude + just_under_half + ((magnitude >> dropped) & 1)) >> dropped;
  const Value normal =
      Halide::cast<uint32_t>(rounded - constant(uint64_t{1} * (bias - format.bias) << format.mantissa));
  if (bias == format.bias) return normal;

  const Value is_subnormal = magnitude < constant(uint64_t{1} * (bias - format.bias + 1) << mantissa);
  const Value small = select(is_subnormal, Halide::abs(x), constant_like(x, 0));
  const Value steps = Halide::round(small * constant_like(x, std::ldexp(1.0, format.bias - 1 + format.mantissa)));
  return select(is_subnormal, Halide::cast<uint32_t>(Halide::cast<int32_t>(steps)), normal);
}

Value encode_with_mantissa(const Value& x, const Format& format, bool saturate) {
  // Past the largest code comes infinity, or NaN where there is none.
  const bool clamps = format.specials == Specials::kNone || (saturate && format.bits == 8);
  const Value code = Halide::min(nearest_code(x, format), format.largest + (clamps ? 0 : 1));
  const Value sign = Halide::cast<uint32_t>(bits_of(x) >> (x.type().bits() - format.bits)) & format.sign_bit();
  if (format.specials == Specials::kNaNMinusZero)
    return select(topi::is_nan(x), word(format.nan), code == 0, code, code | sign);
  // A type without NaN turns it into the zero of the other sign, as ONNX's reference does.
  if (format.specials == Specials::kNone) return select(topi::is_nan(x), sign ^ format.sign_bit(), code | sign);
  return select(topi::is_nan(x), word(format.nan), code) | sign;
}

}  // namespace

Value decode_float(const Value& bits, DType dtype) {
  const Value code = Halide::cast<uint32_t>(bits);
  if (dtype == DType::kBF16) return Halide::reinterpret<float>(code << 16);
  if (dtype == DType::kF8E8M0) return Halide::reinterpret<float>(decode_exponent(code));
  return Halide::reinterpret<float>(decode_with_mantissa(code, format_of(dtype)));
}

Value encode_float(const Value& x, const CastAttrs& attrs) {
  if (attrs.to == DType::kF8E8M0) return Halide::cast<uint8_t>(encode_exponent(x, attrs));
  return Halide::cast(halide_type(attrs.to), encode_with_mantissa(x, format_of(attrs.to), attrs.saturate));
}

}  // namespace kiln::topi
