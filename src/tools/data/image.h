#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <variant>
#include <vector>

#include "runtime/frame/frame.h"

namespace kiln {

using runtime::ImageSize;

/// An upright picture as [height, width, 3], in RGB order.
struct Image {
  static constexpr int kChannels = 3;
  ImageSize size;
  /// From 0 to 255. Those of a file of another depth than 8 bits may have fractions.
  std::variant<std::vector<uint8_t>, std::vector<float>> levels;
};

/// Goes by the file's content. Grey, palette and CMYK become RGB, alpha is dropped, and the EXIF orientation is
/// applied. Throws an Error that says what is wrong with the bytes.
Image decode_image(std::string_view file);

/// As decode_image, but the Error names the file.
Image load_image(const std::filesystem::path& path);

/// Whether the name is a picture's, even one of a format that cannot be decoded, so that none is left out in silence.
bool has_image_extension(const std::filesystem::path& path);

/// Whether the bytes start as those of a format that can be decoded.
bool has_image_signature(std::string_view file);

/// The same of a file, and strict enough for one that may be text.
bool starts_as_image(const std::filesystem::path& path);

}  // namespace kiln
