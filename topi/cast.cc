#include <cmath>

#include "ir/ops/elementwise.h"
#include "topi/compute.h"
#include "topi/math.h"
#include "topi/narrow_float.h"

namespace kiln::topi {
namespace {

using Halide::Internal::make_const;
using Halide::Internal::make_zero;

/// An element of a storage-only type as a number that can be computed with.
Value widen(const Value& x, DType dtype) {
  if (!is_storage_only(dtype)) return x;
  if (is_float(dtype)) return decode_float(x, dtype);
  if (is_unsigned_integer(dtype)) return x;
  const int sign_bit = 1 << (bit_width(dtype) - 1);
  return (Halide::cast<int32_t>(x) ^ sign_bit) - sign_bit;
}

/// Keeps the low bits. Halide assumes that a cast to int32 or int64 does not overflow, so it goes through unsigned.
Value wrap_to(Halide::Type type, const Value& x) {
  if (type.is_uint() || type.can_represent(x.type())) return Halide::cast(type, x);
  return Halide::reinterpret(type, Halide::cast(type.with_code(Halide::Type::UInt), x));
}

/// Truncates. Out of range, where C++ and LLVM promise nothing, it gives the nearer limit, and for NaN the lower.
Value truncate_to(Halide::Type type, const Value& x) {
  const double end = std::ldexp(1.0, type.bits() - (type.is_int() ? 1 : 0));
  const Value in_range = x < constant_like(x, end) && x > constant_like(x, type.is_int() ? -end : 0);
  const Value truncated = Halide::cast(type, select(in_range, x, constant_like(x, 0)));
  return select(in_range, truncated, x > constant_like(x, 0), type.max(), type.min());
}

Value to_integer(const Value& x, DType to) {
  const Halide::Type type = halide_type(to);
  Value whole = x;
  if (x.type().is_float()) {
    // Narrow types wrap from a wider one, as in numpy and ONNX Runtime.
    const Halide::Type wide = type.bits() < 32 ? Halide::Int(32) : to == DType::kU32 ? Halide::Int(64) : type;
    whole = truncate_to(wide, x);
  }
  const Value wrapped = wrap_to(type, whole);
  return is_storage_only(to) ? wrapped & make_const(type, (1 << bit_width(to)) - 1) : wrapped;
}

/// An integer as a float32 that can be rounded again, to at most 9 significant bits, with no double-rounding error. The
/// low bits of a long integer are replaced by one sticky bit, which says whether any was set. A float64 would do, but
/// not every GPU has those.
Value float_for_narrowing(const Value& x) {
  constexpr int kKeptBits = 10, kStep = 14;
  Value shortened = x;
  for (int dropped = kStep; dropped + kKeptBits < x.type().bits(); dropped += kStep) {
    const Value last = make_const(x.type(), int64_t{1} << dropped), low = x & (last - 1);
    const Value magnitude = x.type().is_int() ? Halide::abs(x) : x;
    shortened = select(magnitude >> (dropped + kKeptBits) != 0, (x ^ low) | select(low != 0, last, make_zero(x.type())),
                       shortened);
  }
  return Halide::cast<float>(shortened);
}

Value convert(const Value& x, const CastAttrs& attrs) {
  if (attrs.to == DType::kBool) return x.type().is_bool() ? x : !(x == make_zero(x.type()));
  if (is_integer(attrs.to)) return to_integer(x, attrs.to);
  if (!is_storage_only(attrs.to)) return Halide::cast(halide_type(attrs.to), x);
  return encode_float(x.type().is_float() ? x : float_for_narrowing(x), attrs);
}

Tensor cast(const Compute& c) {
  return c.result(
      [c](const Indices& at) { return convert(widen(c.input(0)(at), c.input(0).dtype()), c.attrs<CastAttrs>()); });
}
KILN_COMPUTE("cast", cast);

Tensor bitcast(const Compute& c) {
  return c.result([c](const Indices& at) {
    const Value element = c.input(0)(at);
    const Value x = element.type().is_bool() ? Halide::cast<uint8_t>(element) : element;
    const Halide::Type type = halide_type(c.result_type().dtype);
    return type.is_bool() ? x != 0 : Halide::reinterpret(type, x);
  });
}
KILN_COMPUTE("bitcast", bitcast);

}  // namespace
}  // namespace kiln::topi
