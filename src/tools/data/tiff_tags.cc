#include "tools/data/tiff_tags.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>

#include "support/diagnostic.h"

namespace kiln {
namespace {

/// Empty for grey, RGB, a palette, CMYK and YCbCr.
std::string other_colour_space(std::string_view file) {
  constexpr size_t kPhotometric = 262, kSamples = 277, kInkSet = 332, kExtraSamples = 338;
  constexpr size_t kRgb = 2, kSeparated = 5, kYCbCr = 6, kCmyk = 1, kCmykInks = 4;
  const auto tag = [&](size_t number, size_t absent) {
    return find_tiff_tag(file, number).value_or(TiffTag{0, absent});
  };
  const size_t space = tag(kPhotometric, kRgb).value;
  if (space == kSeparated) {
    const size_t inks = tag(kSamples, 1).value - tag(kExtraSamples, 0).count;
    return inks == kCmykInks && tag(kInkSet, kCmyk).value == kCmyk ? "" : "inks other than CMYK";
  }
  if (space <= kRgb + 1 || space == kYCbCr) return "";
  static const std::map<size_t, std::string> names{
      {4, "a transparency mask"},       {8, "CIELab"},   {9, "ICCLab"},     {10, "ITULab"},
      {32803, "a camera's raw mosaic"}, {32844, "LogL"}, {32845, "LogLuv"}, {34892, "a camera's linear raw"}};
  return names.contains(space) ? names.at(space) : fmt::format("number {}", space);
}

}  // namespace

size_t read_number(std::string_view bytes, size_t at, size_t size, bool big_endian) {
  if (at > bytes.size() || size > bytes.size() - at) return 0;
  size_t number = 0;
  for (size_t i = 0; i < size; ++i)
    number = number << 8 | static_cast<uint8_t>(bytes[at + (big_endian ? i : size - 1 - i)]);
  return number;
}

std::optional<TiffTag> find_tiff_tag(std::string_view file, size_t tag) {
  constexpr size_t kBigTiff = 43, kByteType = 1, kLongType = 4, kLong8Type = 16;
  const auto read = [&](size_t at, size_t size) { return read_number(file, at, size, file.starts_with("MM")); };
  const bool is_big = read(2, 2) == kBigTiff;
  const size_t word = is_big ? 8 : 4, count_size = is_big ? 8 : 2, directory = read(word, word);
  const size_t entries = std::min<size_t>(read(directory, count_size), UINT16_MAX);
  for (size_t index = 0; index < entries; ++index) {
    const size_t entry = directory + count_size + index * (4 + 2 * word);
    if (read(entry, 2) != tag) continue;
    const size_t type = read(entry + 2, 2);
    const size_t size = type == kByteType ? 1 : type == kLongType ? 4 : type == kLong8Type ? 8 : 2;
    return TiffTag{read(entry + 4, word), read(entry + 4 + word, size)};
  }
  return std::nullopt;
}

void check_tiff_colours(std::string_view file) {
  constexpr size_t kSubfileType = 254, kSubDirectories = 330, kIsReduced = 1;
  constexpr const char* kRemedy = "save the picture again in RGB";
  if (const std::string space = other_colour_space(file); !space.empty())
    throw error("its colour space is {}, which is not converted", space).help(kRemedy);
  if ((find_tiff_tag(file, kSubfileType).value_or(TiffTag{}).value & kIsReduced) != 0 &&
      find_tiff_tag(file, kSubDirectories)) {
    throw error("it starts with a preview, as a camera's raw file does, and the picture itself cannot be read")
        .help(kRemedy);
  }
}

}  // namespace kiln
