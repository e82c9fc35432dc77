#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace kiln {

struct ImageSize {
  int64_t height = 0, width = 0;
  bool operator==(const ImageSize&) const = default;
};

/// An upright picture as uint8[height, width, 3], in RGB order.
struct Image {
  static constexpr int kChannels = 3;
  ImageSize size;
  std::vector<uint8_t> pixels;
};

/// Decodes a JPEG or PNG file, going by its content. Grey, palette and CMYK become RGB, alpha is dropped, 16 bits
/// become 8, and the EXIF orientation is applied. Throws an Error that says what is wrong with the bytes.
Image decode_image(std::string_view file);

/// As decode_image, but the Error names the file.
Image load_image(const std::filesystem::path& path);

/// Whether the name ends in .jpg, .jpeg, .jpe, .jfif or .png, in any case.
bool has_image_extension(const std::filesystem::path& path);

/// Whether the bytes start as a JPEG or PNG file does.
bool has_image_signature(std::string_view file);

}  // namespace kiln
