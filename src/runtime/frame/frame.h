#pragma once
// How a camera's frame lies in memory. Nothing in this folder allocates, so the host and a library's built-in
// preprocessing share it.

#include <cstdint>

namespace kiln::runtime {

inline constexpr int kRgb = 3;

struct ImageSize {
  int64_t height = 0, width = 0;
  bool operator==(const ImageSize&) const = default;
};

enum class Pixels : uint8_t { kRgb, kBgr, kRgba, kBgra, kYuyv, kUyvy, kNv12, kNv21, kI420 };

struct FrameFormat {
  Pixels pixels = Pixels::kRgb;
  /// For YUV, in place of BT.601 and of levels from 16 to 235.
  bool is_bt709 = false, is_full_range = false;

  [[nodiscard]] bool is_yuv() const { return pixels >= Pixels::kYuyv; }
  /// Whether the rows of luma are followed by half as many of chroma, rounded up.
  [[nodiscard]] bool has_planes() const { return pixels >= Pixels::kNv12; }
  [[nodiscard]] bool is_blue_first() const { return pixels == Pixels::kBgr || pixels == Pixels::kBgra; }
  /// In the first plane.
  [[nodiscard]] int pixel_bytes() const { return has_planes() ? 1 : is_yuv() ? 2 : pixels >= Pixels::kRgba ? 4 : 3; }

  [[nodiscard]] int64_t rows_for(int64_t height) const { return has_planes() ? height + (height + 1) / 2 : height; }
  [[nodiscard]] int64_t height_of(int64_t rows) const { return has_planes() ? rows * 2 / 3 : rows; }
  /// Two pixels of YUV share their chroma, so a row holds whole pairs.
  [[nodiscard]] int64_t pitch_for(int64_t width) const { return (width + (is_yuv() ? width % 2 : 0)) * pixel_bytes(); }
  [[nodiscard]] int64_t width_of(int64_t pitch) const { return pitch / pixel_bytes() & (is_yuv() ? ~1 : ~0); }

  /// The shares of red and blue in luma.
  [[nodiscard]] double red_share() const { return is_bt709 ? 0.2126 : 0.299; }
  [[nodiscard]] double blue_share() const { return is_bt709 ? 0.0722 : 0.114; }
  /// The stored level of black, and the stored levels that one level of RGB is worth.
  [[nodiscard]] int black() const { return is_full_range ? 0 : 16; }
  [[nodiscard]] double luma_gain() const { return is_full_range ? 1 : 219.0 / 255; }
  [[nodiscard]] double chroma_gain() const { return is_full_range ? 1 : 224.0 / 255; }
};

/// A rectangle of a frame's pixels.
struct Rect {
  int64_t left = 0, top = 0;
  ImageSize size;
};

struct Frame {
  /// Keeps a byte's position in a row within 32 bits.
  static constexpr int64_t kLongestSide = int64_t{1} << 28;

  FrameFormat format;
  const uint8_t* data;
  /// The rows of the first plane, and the bytes from one to the next. I420's other planes have half the pitch.
  int64_t height, pitch;
  /// The part that is the picture. It must lie within the frame.
  Rect region;

  /// Where the chroma of row `y` starts in a frame with planes. Only I420 has a second such plane.
  [[nodiscard]] int64_t chroma_offset(int64_t y, int plane) const {
    return height * pitch + (plane * ((height + 1) / 2) + y / 2) * (format.pixels == Pixels::kI420 ? pitch / 2 : pitch);
  }
};

}  // namespace kiln::runtime
