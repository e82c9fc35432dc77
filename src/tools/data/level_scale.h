#pragma once
// GraphicsMagick widens levels of 1, 2, 4 and 8 bits to its 16 exactly. It leaves those of other depths too dark, and
// scales a PGM's twice if they end at neither 255 nor 65535. So the stored numbers are taken back, and scaled here.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kiln {

struct LevelScale {
  /// How many of the decoder's 16 bits, from the top, are the stored number.
  int bits = 16;
  /// The stored number that stands for full brightness.
  int white = UINT16_MAX;

  static LevelScale of_depth(int bits) { return {bits, (1 << bits) - 1}; }
  /// From 0 to 255. Throws an Error if the stored number is above `white`.
  [[nodiscard]] float level(uint16_t decoded) const;
};

/// For red, green and blue.
using LevelScales = std::array<LevelScale, 3>;

/// Set for a BMP file whose pixels have bit fields of other than 8 bits.
std::optional<LevelScales> bmp_scales(std::string_view file);

/// A PGM or PPM file that claims the whole range of its one or two bytes, and the scale that it really has.
struct FullRangeFile {
  std::string file;
  LevelScale scale;
};

/// Drops the comments too, since a second one has GraphicsMagick print a complaint. Unset if the header is damaged.
std::optional<FullRangeFile> with_full_range(std::string_view file);

}  // namespace kiln
