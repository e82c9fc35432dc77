#pragma once
// Vectors of any width, for code that is compiled once for each instruction set.

#include <cstdint>
#include <utility>

/// What handles vectors is inlined into the function that names the instruction set, so no call ever passes one.
#define KILN_LANES_INLINE __attribute__((always_inline))
#pragma clang diagnostic ignored "-Wpsabi"

namespace kiln::runtime {

template <typename T, int N>
using Lanes = T __attribute__((ext_vector_type(N)));

/// Tables and buffers are padded for vectors of this many 32-bit lanes.
inline constexpr int kMostLanes = 16;

inline int64_t padded_for_lanes(int64_t count) { return (count + kMostLanes - 1) / kMostLanes * kMostLanes; }

template <typename Value>
KILN_LANES_INLINE inline Value load(const void* source) {
  Value value;
  __builtin_memcpy(&value, source, sizeof(value));
  return value;
}

template <typename Value>
KILN_LANES_INLINE inline void store(void* target, Value value) {
  __builtin_memcpy(target, &value, sizeof(value));
}

/// N unsigned numbers, each in a 32-bit lane.
template <typename T, int N>
KILN_LANES_INLINE inline Lanes<int32_t, N> load_widened(const void* source) {
  return __builtin_convertvector(load<Lanes<T, N>>(source), Lanes<int32_t, N>);
}

template <typename Vector, typename T>
KILN_LANES_INLINE inline Vector clamp_lanes(Vector value, T low, T high) {
  return __builtin_elementwise_min(__builtin_elementwise_max(value, Vector(low)), Vector(high));
}

template <auto kSource, typename Vector, int... kLane>
KILN_LANES_INLINE inline auto shuffle(Vector a, Vector b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, kSource(kLane)...);
}

/// N lanes, of which lane i is lane kSource(i) of `a` and `b` end to end.
template <int N, auto kSource, typename Vector>
KILN_LANES_INLINE inline auto shuffle(Vector a, Vector b) {
  return shuffle<kSource>(a, b, std::make_integer_sequence<int, N>());
}

/// Lane i is lane indices[i] of `source`.
template <int N>
KILN_LANES_INLINE inline Lanes<int32_t, N> permute(Lanes<int32_t, N> source, Lanes<int32_t, N> indices) {
  Lanes<int32_t, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i) result[i] = source[indices[i]];
  return result;
}

/// Each lane of the result has the low half of that of `low`, and the high half of that of `high`.
template <int N>
KILN_LANES_INLINE inline Lanes<int16_t, 2 * N> join_halves(Lanes<int32_t, N> low, Lanes<int32_t, N> high) {
  using Halves = Lanes<int16_t, 2 * N>;
  return shuffle<2 * N, [](int i) { return i + i % 2 * 2 * N; }>(__builtin_bit_cast(Halves, low),
                                                                 __builtin_bit_cast(Halves, high));
}

/// The sums of neighbouring products, which is one instruction on x86 and in WebAssembly.
template <int N>
KILN_LANES_INLINE inline Lanes<int32_t, N> dot_pairs(Lanes<int16_t, 2 * N> a, Lanes<int16_t, 2 * N> b) {
  using Wide = Lanes<int32_t, 2 * N>;
  const Wide products = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return shuffle<N, [](int i) { return 2 * i; }>(products, products) +
         shuffle<N, [](int i) { return 2 * i + 1; }>(products, products);
}

/// The high half of each product.
template <int N>
KILN_LANES_INLINE inline Lanes<int16_t, N> multiply_high(Lanes<int16_t, N> a, Lanes<int16_t, N> b) {
  using Wide = Lanes<int32_t, N>;
  return __builtin_convertvector(__builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide) >> 16,
                                 Lanes<int16_t, N>);
}

}  // namespace kiln::runtime
