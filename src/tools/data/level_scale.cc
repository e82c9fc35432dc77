#include "tools/data/level_scale.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "support/diagnostic.h"
#include "tools/data/tiff_tags.h"

namespace kiln {

float LevelScale::level(uint16_t decoded) const {
  const int stored = decoded >> (16 - bits);
  if (stored > white) throw error("it is damaged: a level is {}, and its header gives {} as the most", stored, white);
  return static_cast<float>(stored * UINT8_MAX) / static_cast<float>(white);
}

std::optional<LevelScales> bmp_scales(std::string_view file) {
  constexpr size_t kHeaderSizeAt = 14, kPixelBitsAt = 28, kCompressionAt = 30, kMasksAt = 54;
  constexpr size_t kSmallestWindowsHeader = 40, kBitFields = 3;
  const auto read = [&](size_t at, size_t size) { return read_number(file, at, size, false); };
  const bool has_masks = read(kCompressionAt, 4) == kBitFields;
  if (read(kHeaderSizeAt, 4) < kSmallestWindowsHeader || (!has_masks && read(kPixelBitsAt, 2) != 16))
    return std::nullopt;
  LevelScales scales;
  for (size_t i = 0; i < scales.size(); ++i)
    scales[i] = LevelScale::of_depth(has_masks ? std::clamp(std::popcount(read(kMasksAt + 4 * i, 4)), 1, 16) : 5);
  if (std::ranges::all_of(scales, [](LevelScale scale) { return scale.bits == 8; })) return std::nullopt;
  return scales;
}

std::optional<FullRangeFile> with_full_range(std::string_view file) {
  // After "P5" come the width, the height and the largest level, with blanks and comments between them.
  size_t start = 0, end = 2;
  std::array<int, 3> numbers{};
  for (int& number : numbers) {
    while ((start = file.find_first_not_of(" \t\r\n\v\f", end)) != file.npos && file[start] == '#')
      end = file.find_first_of("\r\n", start);
    if (start == file.npos) return std::nullopt;
    const auto [next, fault] = std::from_chars(file.begin() + start, file.end(), number);
    if (fault != std::errc()) return std::nullopt;
    end = next - file.begin();
  }
  const auto [width, height, white] = numbers;
  if (white <= 0 || white > UINT16_MAX) return std::nullopt;
  const LevelScale full = LevelScale::of_depth(white > UINT8_MAX ? 16 : 8);
  return FullRangeFile{fmt::format("{} {} {} {}{}", file.substr(0, 2), width, height, full.white, file.substr(end)),
                       {full.bits, white}};
}

}  // namespace kiln
