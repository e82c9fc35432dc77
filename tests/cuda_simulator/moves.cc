// Instructions that copy, choose, pack or convert values.

#include <algorithm>
#include <cmath>
#include <limits>

#include "decoder.h"

namespace simulator {
namespace {

void copy(Decoder& d, Slot to, Slot from, Type type) {
  if (type.bits == 64) return d.compute(to, [](uint64_t a) { return a; }, from);
  d.compute(to, [](uint32_t a) { return a; }, from);
}

void decode_mov(Decoder& d, Type type) {
  const Operand &to = d.operand(0), &from = d.operand(1);
  if (!to.is_list && !from.is_list) return copy(d, d.result(), d.slot(1, type), type);
  const auto& parts = (to.is_list ? to : from).words;
  if (parts.size() != 2 && parts.size() != 4) d.refuse();
  const Type part{'b', type.bits / static_cast<int>(parts.size())};
  const auto unpack = [](uint64_t whole, uint32_t shift) -> uint32_t { return whole >> shift; };
  const auto pack = [](uint64_t whole, uint32_t part, uint32_t shift) {
    return (whole & ~(~uint64_t{0} << shift)) | uint64_t{part} << shift;
  };
  for (size_t i = 0; i < parts.size(); ++i) {
    const Slot shift = d.literal(i * part.bits);
    if (to.is_list) {
      d.compute(d.slot(parts[i], {}), unpack, d.slot(1, type), shift);
    } else {
      d.compute(d.result(), pack, d.result(), d.slot(parts[i], part), shift);
    }
  }
}

template <class To>
To truncate(double a) {
  using Limits = std::numeric_limits<To>;
  if (a >= static_cast<double>(Limits::max())) return Limits::max();
  return a > static_cast<double>(Limits::min()) ? static_cast<To>(a) : Limits::min();
}

/// `direction` is 'z' for zero, 'm' for minus infinity or 'p' for plus.
template <class To, class From>
To round_towards(From a, char direction) {
  const To nearest = a;
  const long double exact = a, got = nearest;
  const bool is_up = direction == 'p' || (direction == 'z' && exact < 0);
  return (is_up ? got < exact : got > exact) ? std::nextafter(nearest, To(is_up ? INFINITY : -INFINITY)) : nearest;
}

void round_to_whole(Decoder& d, Slot value, bool is_required) {
  if (d.take("rni")) return d.compute(value, [](double a) { return std::nearbyint(a); }, value);
  if (d.take("rzi")) return d.compute(value, [](double a) { return std::trunc(a); }, value);
  if (d.take("rmi")) return d.compute(value, [](double a) { return std::floor(a); }, value);
  if (d.take("rpi")) return d.compute(value, [](double a) { return std::ceil(a); }, value);
  if (is_required) d.refuse();
}

template <class To, class Wide>
void narrow(Decoder& d, Slot wide, Type from) {
  if constexpr (std::is_floating_point_v<To>) {
    const bool is_exact = from.kind == 'f' && from.bits <= int{sizeof(To) * 8};
    if (is_exact || d.take("rn")) return d.compute(d.result(), [](Wide a) -> To { return a; }, wide);
    const char direction = d.take("rz") ? 'z' : d.take("rm") ? 'm' : d.take("rp") ? 'p' : 0;
    if (!direction) d.refuse();
    d.compute(d.result(), [](Wide a, char to) { return round_towards<To>(a, to); }, wide, d.literal(direction));
  } else if constexpr (std::is_floating_point_v<Wide>) {
    d.take("sat");
    const Slot for_nan = d.literal(from.bits == 64 || sizeof(To) == 8 ? uint64_t{1} << (sizeof(To) * 8 - 1) : 0);
    d.compute(d.result(), [](Wide a, To nan) { return std::isnan(a) ? nan : truncate<To>(a); }, wide, for_nan);
  } else if (d.take("sat")) {
    using Limits = std::numeric_limits<To>;
    d.compute(d.result(), [](Wide a) -> To { return std::clamp<__int128>(a, Limits::min(), Limits::max()); }, wide);
  } else {
    d.compute(d.result(), [](Wide a) -> To { return a; }, wide);
  }
}

/// Goes through the 64-bit type of the source's kind, which loses nothing.
void decode_cvt(Decoder& d, Type to) {
  const Type from = d.take_type();
  const Slot wide = Decoder::scratch(0);
  const auto widen = [&]<class T>(T) {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
    d.compute(wide, [](T a) -> Wide { return a; }, d.slot(1, from));
  };
  if (!with_integer(from, widen) && !with_type<float, double>(from, widen)) d.refuse();
  if (from.kind == 'f') round_to_whole(d, wide, to.kind != 'f');
  with_type<uint64_t, int64_t, double>({from.kind, 64}, [&]<class Wide>(Wide) {
    const auto finish = [&]<class To>(To) { narrow<To, Wide>(d, wide, from); };
    if (!with_integer(to, finish) && !with_type<float, double>(to, finish)) d.refuse();
  });
  d.extend(d.operand(0).words[0], to);
}

}  // namespace

bool decode_move(Decoder& d, Type type) {
  if (d.name() == "mov") {
    decode_mov(d, type);
  } else if (d.name() == "cvt") {
    decode_cvt(d, type);
  } else if (d.name() == "selp") {
    with_type<uint32_t, uint64_t>({'u', std::max(type.bits, 32)}, [&]<class T>(T) {
      d.compute(
          d.result(), [](T a, T b, bool c) { return c ? a : b; }, d.slot(1, type), d.slot(2, type),
          d.slot(3, {'p', 1}));
    });
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
