// Arithmetic on integers, bits and predicates.

#include <algorithm>

#include "decoder.h"

namespace simulator {
namespace {

constexpr Type kWord = {'u', 32};

template <class T>
constexpr uint32_t kBits = sizeof(T) * 8;

template <class T>
bool is_minus_one(T a) {
  return std::cmp_equal(a, -1);
}

template <class T>
T shift_left(T a, uint32_t count) {
  return count < kBits<T> ? a << count : 0;
}

template <class T>
T shift_right(T a, uint32_t count) {
  return count < kBits<T> ? a >> count : a < 0 ? -1 : 0;
}

template <class T>
T extract_field(T a, uint8_t position, uint8_t length) {
  if (length == 0) return 0;
  const uint32_t spare = kBits<T> - std::min<uint32_t>(length, kBits<T>);
  return shift_right(shift_left(shift_right(a, position), spare), spare);
}

template <class T>
T insert_field(T field, T base, uint8_t position, uint8_t length) {
  const T mask = shift_left<T>(~shift_left<T>(-1, length), position);
  return (base & ~mask) | (shift_left(field, position) & mask);
}

uint32_t permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const auto byte = static_cast<int8_t>((uint64_t{b} << 32 | a) >> (selectors & 7) * 8);
    result |= uint32_t{static_cast<uint8_t>(selectors & 8 ? byte >> 7 : byte)} << i * 8;
  }
  return result;
}

bool decode_funnel_shift(Decoder& d) {
  const Slot count = Decoder::scratch(0);
  if (d.take("wrap")) {
    d.compute(count, [](uint32_t c) { return c & 31; }, d.slot(3, kWord));
  } else if (d.take("clamp")) {
    d.compute(count, [](uint32_t c) { return std::min(c, 32u); }, d.slot(3, kWord));
  } else {
    return false;
  }
  if (d.take("l")) {
    d.compute(count, [](uint32_t c) { return 32 - c; }, count);
  } else if (!d.take("r")) {
    return false;
  }
  d.compute(
      d.result(), [](uint32_t a, uint32_t b, uint32_t c) -> uint32_t { return (uint64_t{b} << 32 | a) >> c; },
      d.slot(1, kWord), d.slot(2, kWord), count);
  return true;
}

template <class T>
bool decode_product(Decoder& d, Type type) {
  using Long = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  using Wide = std::conditional_t<sizeof(T) == 8, unsigned __int128, Long>;
  const bool is_wide = sizeof(T) < 8 && d.take("wide");
  const Slot a = d.slot(1, type), b = d.slot(2, type);
  const Slot c = d.name() == "mad" ? d.slot(3, {type.kind, type.bits << is_wide}) : d.literal(0);
  if (is_wide) {
    d.compute(d.result(), [](T a, T b, Long c) { return Long{a} * b + c; }, a, b, c);
  } else if (d.take("lo")) {
    d.compute(d.result(), [](T a, T b, T c) -> T { return a * b + c; }, a, b, c);
  } else if (d.take("hi")) {
    d.compute(d.result(), [](T a, T b, T c) -> T { return (Wide(a) * Wide(b) >> kBits<T>)+c; }, a, b, c);
  } else {
    return false;
  }
  return true;
}

/// A subtraction's carry is its borrow.
template <class T>
bool decode_carrying(Decoder& d, Type type, bool gives_carry) {
  const Slot a = d.slot(1, type), b = d.slot(2, type), sum = Decoder::scratch(0),
             flag = Decoder::scratch(Decoder::kCarry);
  const Slot carry = d.name().ends_with('c') ? flag : d.literal(0);
  if (d.name().starts_with("add")) {
    d.compute(sum, [](T a, T b, bool c) -> T { return a + b + c; }, a, b, carry);
    if (gives_carry) d.compute(flag, [](T a, T sum, bool c) { return c ? sum <= a : sum < a; }, a, sum, carry);
  } else {
    d.compute(sum, [](T a, T b, bool c) -> T { return a - b - c; }, a, b, carry);
    if (gives_carry) d.compute(flag, [](T a, T b, bool c) { return c ? a <= b : a < b; }, a, b, carry);
  }
  d.compute(d.result(), [](T a) { return a; }, sum);
  return true;
}

template <class T>
bool decode_as(Decoder& d, Type type) {
  using U = std::make_unsigned_t<T>;
  const std::string& name = d.name();
  const auto with = [&](auto function, auto... sources) { return d.compute(d.result(), function, sources...), true; };
  const auto unary = [&](auto function) { return with(function, d.slot(1, type)); };
  const auto binary = [&](auto function) { return with(function, d.slot(1, type), d.slot(2, type)); };

  if (name == "setp") {
    if (d.take("eq")) return binary([](T a, T b) { return a == b; });
    if (d.take("ne")) return binary([](T a, T b) { return a != b; });
    if (d.take("lt") || d.take("lo")) return binary([](T a, T b) { return a < b; });
    if (d.take("le") || d.take("ls")) return binary([](T a, T b) { return a <= b; });
    if (d.take("gt") || d.take("hi")) return binary([](T a, T b) { return a > b; });
    if (d.take("ge") || d.take("hs")) return binary([](T a, T b) { return a >= b; });
    return false;
  }
  if (name == "addc" || name == "subc") return decode_carrying<U>(d, type, d.take("cc"));
  if ((name == "add" || name == "sub") && d.take("cc")) return decode_carrying<U>(d, type, true);
  if (name == "add") return binary([](T a, T b) -> T { return a + b; });
  if (name == "sub") return binary([](T a, T b) -> T { return a - b; });
  if (name == "mul" || name == "mad") return decode_product<T>(d, type);
  // A division by zero gives an unspecified value, and does not trap.
  if (name == "div") return binary([](T a, T b) -> T { return b == 0 ? -1 : is_minus_one(b) ? -a : a / b; });
  if (name == "rem") return binary([](T a, T b) -> T { return b == 0 ? -1 : is_minus_one(b) ? 0 : a % b; });
  if (name == "min" && d.take("relu")) return binary([](T a, T b) { return std::max<T>(std::min(a, b), 0); });
  if (name == "max" && d.take("relu")) return binary([](T a, T b) { return std::max<T>(std::max(a, b), 0); });
  if (name == "min") return binary([](T a, T b) { return std::min(a, b); });
  if (name == "max") return binary([](T a, T b) { return std::max(a, b); });
  if (name == "shr") return with([](T a, uint32_t n) { return shift_right(a, n); }, d.slot(1, type), d.slot(2, kWord));
  if (name == "bfe")
    return with([](T a, uint8_t position, uint8_t length) { return extract_field(a, position, length); },
                d.slot(1, type), d.slot(2, kWord), d.slot(3, kWord));

  if constexpr (std::is_signed_v<T>) {
    if (name == "neg") return unary([](T a) -> T { return -a; });
    if (name == "abs") return unary([](T a) -> T { return a < 0 ? -a : a; });
  } else {
    if (name == "and") return binary([](T a, T b) -> T { return a & b; });
    if (name == "or") return binary([](T a, T b) -> T { return a | b; });
    if (name == "xor") return binary([](T a, T b) -> T { return a ^ b; });
    if (name == "not") return unary([](T a) -> T { return ~a; });
    if (name == "clz") return unary([](T a) { return std::countl_zero(a); });
    if (name == "popc") return unary([](T a) { return std::popcount(a); });
    if (name == "brev") return unary([](T a) -> T { return __builtin_bitreverse64(a) >> (64 - kBits<T>); });
    if (name == "shl") return with([](T a, uint32_t n) { return shift_left(a, n); }, d.slot(1, type), d.slot(2, kWord));
    if (name == "bfi")
      return with([](T a, T b, uint8_t position, uint8_t length) { return insert_field(a, b, position, length); },
                  d.slot(1, type), d.slot(2, type), d.slot(3, kWord), d.slot(4, kWord));
  }
  if constexpr (std::is_same_v<T, uint32_t>) {
    if (name == "shf") return decode_funnel_shift(d);
    if (name == "prmt")
      return with([](T a, T b, T c) { return permute(a, b, c); }, d.slot(1, type), d.slot(2, type), d.slot(3, type));
  }
  return false;
}

}  // namespace

bool decode_integer(Decoder& d, Type type) {
  if (type.kind == 'p') {
    if (d.name() == "not") return d.compute(d.result(), [](bool a) { return !a; }, d.slot(1, type)), true;
    return (d.name() == "and" || d.name() == "or" || d.name() == "xor") && decode_as<uint32_t>(d, type);
  }
  bool is_known = false;
  with_type<uint16_t, int16_t, uint32_t, int32_t, uint64_t, int64_t>(
      type, [&]<class T>(T) { is_known = decode_as<T>(d, type); });
  return is_known;
}

}  // namespace simulator
