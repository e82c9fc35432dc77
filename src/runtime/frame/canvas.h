#pragma once
// Writes levels as a model's input takes them.

#include "runtime/frame/frame.h"
#include "runtime/frame/lanes.h"

namespace kiln::runtime {

template <typename Level>
KILN_LANES_INLINE inline Level grey_level(Level red, Level green, Level blue) {
  return (299 * red + 587 * green + 114 * blue + 500) / 1000;
}

enum class Element : uint8_t { kFloat, kUnsignedByte, kSignedByte };

/// One picture of the input. Each channel gets (level - mean) * scale, which for bytes is rounded and clamped.
struct Canvas {
  uint8_t* data;
  ImageSize size;
  Element element = Element::kUnsignedByte;
  /// 1 is grey.
  int channels = kRgb;
  bool is_planar = false, is_bgr = false;
  float padding[kRgb] = {}, mean[kRgb] = {}, scale[kRgb] = {1, 1, 1};

  [[nodiscard]] int element_bytes() const { return element == Element::kFloat ? 4 : 1; }
  [[nodiscard]] int64_t bytes() const { return size.height * size.width * channels * element_bytes(); }

  /// Paints `count` pixels, at most N, from the one that has this index.
  template <int N>
  KILN_LANES_INLINE void paint(int64_t index, int count, Lanes<int32_t, N> red, Lanes<int32_t, N> green,
                               Lanes<int32_t, N> blue) const {
    const auto value = [&](int channel, Lanes<int32_t, N> level) KILN_LANES_INLINE {
      return to_element<N>(channel, __builtin_convertvector(level, Lanes<float, N>));
    };
    if (channels == 1) return write<N>(index, count, value(0, grey_level(red, green, blue)));
    write_colours<N>(index, count, value(0, is_bgr ? blue : red), value(1, green), value(2, is_bgr ? red : blue));
  }

  template <int N>
  KILN_LANES_INLINE void pad(int64_t index, int64_t end) const {
    const auto first = to_element<N>(0, padding[0]), second = to_element<N>(1, padding[1]);
    const auto third = to_element<N>(2, padding[2]);
    for (; index < end; index += N) {
      const int count = end - index < N ? static_cast<int>(end - index) : N;
      channels == 1 ? write<N>(index, count, first) : write_colours<N>(index, count, first, second, third);
    }
  }

 private:
  /// A float's bits, or a number whose low byte is the element.
  template <int N>
  [[nodiscard]] KILN_LANES_INLINE Lanes<int32_t, N> to_element(int channel, Lanes<float, N> level) const {
    Lanes<float, N> value = (level - mean[channel]) * scale[channel];
    if (element != Element::kFloat) {
      constexpr float kLeavesNoFraction = 0x1.8p23F;
      // By comparisons, since fmax is a call for each lane on 32-bit ARM and in WebAssembly.
      const Lanes<float, N> lowest = element == Element::kSignedByte ? -128.0F : 0.0F, highest = lowest + 255.0F;
      value = value > lowest ? value : lowest;
      value = (value < highest ? value : highest) + kLeavesNoFraction;
    }
    return __builtin_bit_cast(Lanes<int32_t, N>, value);
  }

  /// Writes the first `count` lanes, or all if there are fewer, from the element that has this index.
  template <int N>
  KILN_LANES_INLINE void write(int64_t index, int count, Lanes<int32_t, N> values) const {
    const auto put = [&](auto elements) KILN_LANES_INLINE {
      constexpr int kBytes = sizeof(elements) / N;
      if (count >= N) [[likely]]
        return store(data + index * kBytes, elements);
      const auto copy = elements;
      if (count > 0) __builtin_memcpy(data + index * kBytes, &copy, count * kBytes);
    };
    element == Element::kFloat ? put(values) : put(__builtin_convertvector(values, Lanes<uint8_t, N>));
  }

  template <int N>
  KILN_LANES_INLINE void write_colours(int64_t index, int count, Lanes<int32_t, N> first, Lanes<int32_t, N> second,
                                       Lanes<int32_t, N> third) const {
    if (is_planar) {
      const int64_t plane = size.height * size.width;
      write<N>(index, count, first);
      write<N>(index + plane, count, second);
      write<N>(index + 2 * plane, count, third);
      return;
    }
    write<N>(kRgb * index, kRgb * count, interleaved<N, 0>(first, second, third));
    write<N>(kRgb * index + N, kRgb * count - N, interleaved<N, N>(first, second, third));
    write<N>(kRgb * index + 2 * N, kRgb * count - 2 * N, interleaved<N, 2 * N>(first, second, third));
  }

  /// N lanes from `kStart` of a[0], b[0], c[0], a[1] and so on.
  template <int N, int kStart>
  KILN_LANES_INLINE static Lanes<int32_t, N> interleaved(Lanes<int32_t, N> a, Lanes<int32_t, N> b,
                                                         Lanes<int32_t, N> c) {
    constexpr auto kFromTwo = [](int i) { return (kStart + i) / kRgb + ((kStart + i) % kRgb == 1 ? N : 0); };
    constexpr auto kFromThird = [](int i) { return (kStart + i) % kRgb == 2 ? N + (kStart + i) / kRgb : i; };
    return shuffle<N, kFromThird>(shuffle<N, kFromTwo>(a, b), c);
  }
};

}  // namespace kiln::runtime
