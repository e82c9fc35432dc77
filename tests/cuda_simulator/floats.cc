// Arithmetic on floats. It rounds to nearest only, and an approximate instruction gives its best result.

#include <cmath>
#include <limits>

#include "decoder.h"

namespace simulator {
namespace {

template <class T>
T flush(T a) {
  return std::abs(a) < std::numeric_limits<T>::min() ? std::copysign(T(0), a) : a;
}

/// Minus zero is less than zero, and NaN loses to a number.
template <class T>
T least(T a, T b) {
  return a < b || std::isnan(b) || (a == b && std::signbit(a)) ? a : b;
}

template <class T>
bool decode_as(Decoder& d, Type type) {
  const std::string& name = d.name();
  const bool flushes = d.take("ftz");
  const auto flushed = [](T a) { return flush(a); };
  const auto source = [&](int index) {
    if (!flushes) return d.slot(index, type);
    d.compute(Decoder::scratch(index), flushed, d.slot(index, type));
    return Decoder::scratch(index);
  };
  const auto apply = [&]<class F>(F function) {
    if constexpr (std::is_invocable_v<F, T>) d.compute(d.result(), function, source(1));
    if constexpr (std::is_invocable_v<F, T, T>) d.compute(d.result(), function, source(1), source(2));
    if constexpr (std::is_invocable_v<F, T, T, T>) d.compute(d.result(), function, source(1), source(2), source(3));
    if (flushes && name != "setp") d.compute(d.result(), flushed, d.result());
    return true;
  };

  if (name == "setp") {
    if (d.take("eq")) return apply([](T a, T b) { return a == b; });
    if (d.take("ne")) return apply([](T a, T b) { return a < b || a > b; });
    if (d.take("lt")) return apply([](T a, T b) { return a < b; });
    if (d.take("le")) return apply([](T a, T b) { return a <= b; });
    if (d.take("gt")) return apply([](T a, T b) { return a > b; });
    if (d.take("ge")) return apply([](T a, T b) { return a >= b; });
    if (d.take("equ")) return apply([](T a, T b) { return !(a < b || a > b); });
    if (d.take("neu")) return apply([](T a, T b) { return a != b; });
    if (d.take("ltu")) return apply([](T a, T b) { return !(a >= b); });
    if (d.take("leu")) return apply([](T a, T b) { return !(a > b); });
    if (d.take("gtu")) return apply([](T a, T b) { return !(a <= b); });
    if (d.take("geu")) return apply([](T a, T b) { return !(a < b); });
    if (d.take("num")) return apply([](T a, T b) { return !std::isunordered(a, b); });
    if (d.take("nan")) return apply([](T a, T b) { return std::isunordered(a, b); });
    return false;
  }
  if (name == "abs") return apply([](T a) { return std::abs(a); });
  if (name == "neg") return apply([](T a) { return -a; });
  if (name == "copysign") return apply([](T a, T b) { return std::copysign(b, a); });
  if (name == "min" && d.take("NaN"))
    return apply([](T a, T b) { return std::isunordered(a, b) ? a + b : least(a, b); });
  if (name == "max" && d.take("NaN"))
    return apply([](T a, T b) { return std::isunordered(a, b) ? a + b : -least(-a, -b); });
  if (name == "min") return apply([](T a, T b) { return least(a, b); });
  if (name == "max") return apply([](T a, T b) { return -least(-a, -b); });

  if (d.take("approx")) {
    // This multiplies by a reciprocal, which is 0 if the divisor is over 2^126.
    if (name == "div") return apply([](T a, T b) { return a * flush(1 / b); });
    if (name == "rcp") return apply([](T a) { return 1 / a; });
    if (name == "sqrt") return apply([](T a) { return std::sqrt(a); });
    if (name == "rsqrt") return apply([](T a) { return 1 / std::sqrt(a); });
    if (name == "ex2") return apply([](T a) { return std::exp2(a); });
    if (name == "lg2") return apply([](T a) { return std::log2(a); });
    return false;
  }
  const bool is_rounded = d.take("rn");
  if (name == "add") return apply([](T a, T b) { return a + b; });
  if (name == "sub") return apply([](T a, T b) { return a - b; });
  if (name == "mul") return apply([](T a, T b) { return a * b; });
  if (name == "div" && (is_rounded || d.take("full"))) return apply([](T a, T b) { return a / b; });
  if (!is_rounded) return false;
  if (name == "fma" || name == "mad") return apply([](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "rcp") return apply([](T a) { return 1 / a; });
  if (name == "sqrt") return apply([](T a) { return std::sqrt(a); });
  return false;
}

}  // namespace

bool decode_float(Decoder& d, Type type) {
  return type.bits == 32 ? decode_as<float>(d, type) : decode_as<double>(d, type);
}

}  // namespace simulator
