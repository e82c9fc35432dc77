#include "tools/data/orientation.h"

#include <cstdint>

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

}  // namespace

std::string_view find_png_exif(std::string_view file) {
  // After the signature, each chunk has a length, a name, its content and a checksum.
  for (size_t at = 8; at + 8 <= file.size(); at += 12 + read_number(file, at, 4, true)) {
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, read_number(file, at, 4, true));
  }
  return {};
}

int exif_orientation(std::string_view exif) {
  constexpr size_t kOrientationTag = 0x112, kEntrySize = 12, kLongType = 4, kLastOrientation = 8;
  if (constexpr std::string_view kLabel{"Exif\0\0", 6}; exif.starts_with(kLabel)) exif.remove_prefix(kLabel.size());
  const auto read = [&](size_t at, size_t size) { return read_number(exif, at, size, exif.starts_with("MM")); };
  const size_t directory = read(4, 4);
  for (size_t index = 0; index < read(directory, 2); ++index) {
    const size_t entry = directory + 2 + index * kEntrySize;
    if (read(entry, 2) != kOrientationTag) continue;
    const size_t orientation = read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2);
    return orientation <= kLastOrientation ? static_cast<int>(orientation) : 0;
  }
  return 0;
}

}  // namespace kiln
