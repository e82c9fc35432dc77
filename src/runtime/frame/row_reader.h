#pragma once
// Reads a stretch of a frame's row as pixels that start with their three levels.

#include "runtime/frame/frame.h"
#include "runtime/frame/lanes.h"

namespace kiln::runtime {

/// From YUV to RGB in fixed point. Each pixel takes the chroma of its pair or square as it is, as in OpenCV.
struct YuvMatrix {
  static constexpr int kFractionBits = 20;

  /// Luma below `lowest` counts as that.
  int32_t lowest, black, luma, red_v, green_u, green_v, blue_u;

  static YuvMatrix of(FrameFormat format) {
    const auto fixed = [](double factor) { return static_cast<int32_t>(factor * (1 << kFractionBits)); };
    // What OpenCV's cvtColor has: BT.601's factors, cut to three decimals.
    if (!format.is_bt709 && !format.is_full_range) return {16, 16, 1220542, 1673527, -409993, -852492, 2116026};
    const double red = format.red_share(), blue = format.blue_share(), green = 1 - red - blue;
    const double red_v = 2 * (1 - red) / format.chroma_gain(), blue_u = 2 * (1 - blue) / format.chroma_gain();
    return {0,
            format.black(),
            fixed(1 / format.luma_gain()),
            fixed(red_v),
            fixed(-blue_u * blue / green),
            fixed(-red_v * red / green),
            fixed(blue_u)};
  }
};

class RowReader {
 public:
  /// Reads the frame's columns from `first` to `end`, and for YUV the rest of the pairs that they are in.
  RowReader(const Frame& frame, int64_t first, int64_t end)
      : frame_(frame),
        matrix_(YuvMatrix::of(frame.format)),
        first_(frame.format.is_yuv() ? first - first % 2 : first),
        count_(frame.format.is_yuv() ? end + end % 2 - first_ : end - first_) {}

  /// The frame's column that comes first in what `read` writes.
  [[nodiscard]] int64_t first() const { return first_; }
  /// Of each pixel that `read` writes. Blue comes first if it does in the frame.
  [[nodiscard]] int pixel_bytes() const { return frame_.format.is_yuv() ? 4 : frame_.format.pixel_bytes(); }

  /// Touches no other byte of the frame, but may write up to 2 * N pixels too many.
  template <int N>
  KILN_LANES_INLINE void read(int64_t y, uint8_t* target) const {
    const uint8_t* const row = frame_.data + y * frame_.pitch + first_ * frame_.format.pixel_bytes();
    switch (frame_.format.pixels) {
      case Pixels::kYuyv:
        return convert<N, Pixels::kYuyv>(row, row, row, target);
      case Pixels::kUyvy:
        return convert<N, Pixels::kUyvy>(row, row, row, target);
      case Pixels::kNv12:
        return convert<N, Pixels::kNv12>(row, chroma(y, 0) + first_, row, target);
      case Pixels::kNv21:
        return convert<N, Pixels::kNv21>(row, chroma(y, 0) + first_, row, target);
      case Pixels::kI420:
        return convert<N, Pixels::kI420>(row, chroma(y, 0) + first_ / 2, chroma(y, 1) + first_ / 2, target);
      default:
        __builtin_memcpy(target, row, count_ * pixel_bytes());
    }
  }

 private:
  [[nodiscard]] const uint8_t* chroma(int64_t y, int plane) const {
    return frame_.data + frame_.chroma_offset(y, plane);
  }

  template <int N, Pixels kPixels>
  KILN_LANES_INLINE void convert(const uint8_t* a, const uint8_t* b, const uint8_t* c, uint8_t* target) const {
    // The bytes that a pair of pixels has in each plane.
    constexpr int kA = kPixels < Pixels::kNv12 ? 4 : 2;
    constexpr int kB = kPixels < Pixels::kNv12 ? 0 : kPixels == Pixels::kI420 ? 1 : 2;
    constexpr int kC = kPixels == Pixels::kI420 ? 1 : 0;
    const YuvMatrix matrix = matrix_;
    auto pairs = static_cast<int32_t>(count_ / 2);
    for (; pairs >= N; pairs -= N, a += N * kA, b += N * kB, c += N * kC, target += N * 8)
      convert_pairs<N, kPixels>(matrix, a, b, c, target);
    if (pairs == 0) return;
    uint8_t rest[3][4 * N] = {};
    __builtin_memcpy(rest[0], a, pairs * kA);
    __builtin_memcpy(rest[1], b, pairs * kB);
    __builtin_memcpy(rest[2], c, pairs * kC);
    convert_pairs<N, kPixels>(matrix, rest[0], rest[1], rest[2], target);
  }

  template <int N, Pixels kPixels>
  KILN_LANES_INLINE static void convert_pairs(const YuvMatrix& matrix, const uint8_t* a, const uint8_t* b,
                                              const uint8_t* c, uint8_t* target) {
    using Ints = Lanes<int32_t, N>;
    Ints even, odd, u, v;
    if constexpr (kPixels < Pixels::kNv12) {
      constexpr int kLuma = kPixels == Pixels::kYuyv ? 0 : 8, kChroma = 8 - kLuma;
      const auto words = load<Ints>(a);
      even = words >> kLuma & 255, odd = words >> (kLuma + 16) & 255;
      u = words >> kChroma & 255, v = words >> (kChroma + 16) & 255;
    } else {
      const Ints luma = load_widened<uint16_t, N>(a);
      even = luma & 255, odd = luma >> 8;
      if constexpr (kPixels == Pixels::kI420) {
        u = load_widened<uint8_t, N>(b), v = load_widened<uint8_t, N>(c);
      } else {
        const Ints both = load_widened<uint16_t, N>(b);
        u = kPixels == Pixels::kNv12 ? both & 255 : both >> 8;
        v = kPixels == Pixels::kNv12 ? both >> 8 : both & 255;
      }
    }
    constexpr int kBits = YuvMatrix::kFractionBits;
    const int32_t base = (1 << (kBits - 1)) - matrix.black * matrix.luma;
    const Ints red = v * matrix.red_v + (base - 128 * matrix.red_v);
    const Ints green = u * matrix.green_u + v * matrix.green_v + (base - 128 * (matrix.green_u + matrix.green_v));
    const Ints blue = u * matrix.blue_u + (base - 128 * matrix.blue_u);
    even = __builtin_elementwise_max(even, Ints(matrix.lowest)) * matrix.luma;
    odd = __builtin_elementwise_max(odd, Ints(matrix.lowest)) * matrix.luma;
    const auto levels = [&](Ints chroma) KILN_LANES_INLINE {
      return clamp_lanes(join_halves<N>((even + chroma) >> 16, odd + chroma) >> (kBits - 16), int16_t{0}, int16_t{255});
    };
    store(target,
          shuffle<4 * N, [](int i) { return i / 2 + i % 2 * 2 * N; }>(levels(red) | levels(green) << 8, levels(blue)));
  }

  Frame frame_;
  YuvMatrix matrix_;
  int64_t first_, count_;
};

}  // namespace kiln::runtime
