#include "tools/data/frame_port.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace kiln {
namespace {

using runtime::Pixels;
using Colour = std::array<double, Image::kChannels>;

std::byte to_byte(double level) { return static_cast<std::byte>(std::clamp(std::nearbyint(level), 0.0, 255.0)); }

/// Past an edge, that of the edge.
Colour colour_at(const Image& image, int64_t y, int64_t x) {
  const auto [height, width] = image.size;
  const int64_t at = (std::min(y, height - 1) * width + std::min(x, width - 1)) * Image::kChannels;
  return std::visit([&](const auto& all) { return Colour{1.0 * all[at], 1.0 * all[at + 1], 1.0 * all[at + 2]}; },
                    image.levels);
}

double luma_of(const Colour& colour, FrameFormat format) {
  return colour[1] + format.red_share() * (colour[0] - colour[1]) + format.blue_share() * (colour[2] - colour[1]);
}

void encode_rgb(const Image& image, const runtime::Frame& frame, std::byte* target) {
  for (int64_t y = 0; y < frame.height; ++y) {
    for (int64_t x = 0; x < image.size.width; ++x) {
      Colour colour = colour_at(image, y, x);
      if (frame.format.is_blue_first()) std::ranges::reverse(colour);
      for (const double level : colour) *target++ = to_byte(level);
      if (frame.format.pixel_bytes() == 4) *target++ = std::byte{255};
    }
  }
}

/// Where the U and the V of the pair at (y, x) go.
std::array<int64_t, 2> chroma_places(const runtime::Frame& frame, int64_t y, int64_t x) {
  const Pixels pixels = frame.format.pixels;
  if (pixels == Pixels::kI420) return {frame.chroma_offset(y, 0) + x / 2, frame.chroma_offset(y, 1) + x / 2};
  if (frame.format.has_planes()) {
    const int64_t pair = frame.chroma_offset(y, 0) + x;
    return pixels == Pixels::kNv12 ? std::array{pair, pair + 1} : std::array{pair + 1, pair};
  }
  const int64_t first = y * frame.pitch + 2 * x + (pixels == Pixels::kYuyv ? 1 : 0);
  return {first, first + 2};
}

/// Pixels that share their chroma get that of their mean colour.
void encode_yuv(const Image& image, const runtime::Frame& frame, std::byte* target) {
  const FrameFormat format = frame.format;
  const int sharing_rows = format.has_planes() ? 2 : 1;
  for (int64_t y = 0; y < frame.height; ++y) {
    std::byte* const luma = target + y * frame.pitch + (format.pixels == Pixels::kUyvy ? 1 : 0);
    for (int64_t x = 0; x < format.width_of(frame.pitch); ++x) {
      luma[x * format.pixel_bytes()] =
          to_byte(format.black() + format.luma_gain() * luma_of(colour_at(image, y, x), format));
      if (x % 2 != 0 || y % sharing_rows != 0) continue;
      Colour mean{};
      for (int i = 0; i < 2 * sharing_rows; ++i) {
        const Colour colour = colour_at(image, y + i / 2, x + i % 2);
        for (size_t c = 0; c < mean.size(); ++c) mean[c] += colour[c] / (2 * sharing_rows);
      }
      const auto chroma = [&](double level, double share) {
        return to_byte(128 + format.chroma_gain() * (level - luma_of(mean, format)) / (2 * (1 - share)));
      };
      const auto [u, v] = chroma_places(frame, y, x);
      target[u] = chroma(mean[2], format.blue_share());
      target[v] = chroma(mean[0], format.red_share());
    }
  }
}

std::optional<FrameFormat> format_named_by(std::string_view axis) {
  for (size_t pixels = 0; pixels < std::size(kPixelsNames); ++pixels) {
    const FrameFormat format{static_cast<Pixels>(pixels), axis.find("_bt709") != axis.npos,
                             axis.find("_full") != axis.npos};
    if (axis == rows_axis(format)) return format;
  }
  return std::nullopt;
}

}  // namespace

std::string to_string(FrameFormat format) {
  return std::string(kPixelsNames[static_cast<size_t>(format.pixels)]) + (format.is_bt709 ? "_bt709" : "") +
         (format.is_full_range ? "_full" : "");
}

std::string rows_axis(FrameFormat format) {
  return format.pixels == Pixels::kRgb ? "frame_height" : to_string(format) + "_rows";
}

std::optional<FramePort> find_frame(const KilnTensorInfo& info) {
  for (int axis = 0; axis < 2 && axis + 1 < info.ndim; ++axis) {
    const std::string_view next = info.dim_names[axis + 1];
    if (info.dtype.code != KILN_UINT || (next != kWidthAxis && next != kPitchAxis)) continue;
    if (const std::optional<FrameFormat> format = format_named_by(info.dim_names[axis])) return {{*format, axis == 1}};
  }
  return std::nullopt;
}

NpyArray encode_frame(const Image& image, FrameFormat format) {
  const runtime::Frame frame{format, nullptr, image.size.height, format.pitch_for(image.size.width)};
  const int64_t rows = format.rows_for(frame.height);
  NpyArray array{{'u', 1}, {rows, frame.pitch}, std::vector<std::byte>(rows * frame.pitch)};
  (format.is_yuv() ? encode_yuv : encode_rgb)(image, frame, array.data.data());
  return array;
}

NpyArray whole_region(ImageSize size, std::vector<int64_t> shape) {
  const std::array<int32_t, 4> region{0, 0, static_cast<int32_t>(size.width), static_cast<int32_t>(size.height)};
  const auto bytes = std::as_bytes(std::span(region));
  NpyArray array{{'i', 4}, std::move(shape)};
  for (int64_t row = 0; row < (array.shape.size() == 2 ? array.shape[0] : 1); ++row)
    array.data.insert(array.data.end(), bytes.begin(), bytes.end());
  return array;
}

}  // namespace kiln
