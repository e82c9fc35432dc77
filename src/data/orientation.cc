#include "data/orientation.h"

#include <algorithm>

namespace kiln {
namespace {

/// 0 past the end.
size_t read_number(std::string_view bytes, size_t at, size_t size, bool big_endian) {
  if (at + size > bytes.size()) return 0;
  size_t number = 0;
  for (size_t i = 0; i < size; ++i)
    number = number << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  return number;
}

size_t read_orientation(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112, kEntrySize = 12, kLongType = 4;
  const auto read = [&](size_t at, size_t size) { return read_number(exif, at, size, exif.starts_with("MM")); };
  const size_t directory = read(4, 4);
  for (size_t index = 0; index < read(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntrySize;
    if (read(entry, 2) == kOrientationTag) return read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 0;
}

}  // namespace

std::string_view find_jpeg_exif(std::string_view file) {
  constexpr size_t kFill = 0xffff, kApplication1 = 0xffe1, kStartOfScan = 0xffda;
  constexpr std::string_view kLabel{"Exif\0\0", 6};
  for (size_t at = 2; at + 4 <= file.size() && file[at] == '\xff';) {
    const size_t marker = read_number(file, at, 2, true);
    const size_t length = read_number(file, at + 2, 2, true);
    if (marker == kStartOfScan || length < 2) break;
    const std::string_view content = file.substr(at + 4, length - 2);
    if (marker == kApplication1 && content.starts_with(kLabel)) return content.substr(kLabel.size());
    at += marker == kFill ? 1 : 2 + length;
  }
  return {};
}

Image turn_upright(Image image, std::string_view exif) {
  const size_t orientation = read_orientation(exif);
  if (orientation < 2 || orientation > 8) return image;
  const bool swaps_axes = orientation >= 5;
  const bool reverses_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool reverses_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;

  const auto [height, width] = image.size;
  Image upright{swaps_axes ? ImageSize{width, height} : image.size, std::vector<uint8_t>(image.pixels.size())};
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const int64_t y = reverses_rows ? height - 1 - row : row;
      const int64_t x = reverses_columns ? width - 1 - column : column;
      std::copy_n(&image.pixels[(row * width + column) * Image::kChannels], Image::kChannels,
                  &upright.pixels[(swaps_axes ? x * height + y : y * width + x) * Image::kChannels]);
    }
  }
  return upright;
}

}  // namespace kiln
