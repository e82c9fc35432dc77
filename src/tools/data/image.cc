#include "tools/data/image.h"

#include <algorithm>
#include <fstream>
#include <regex>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "support/mapped_file.h"
#include "tools/data/decode.h"

namespace kiln {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view format, bytes;
  size_t offset = 0;
};

/// GraphicsMagick reads many more formats, some of them scripts, so it is never left to choose.
constexpr Signature kSignatures[] = {
    {"JPEG", "\xff\xd8\xff"}, {"PNG", "\x89PNG"},  {"BMP", "BM"},       {"WEBP", "WEBPVP8", 8},
    {"TIFF", "II*\0"sv},      {"TIFF", "MM\0*"sv}, {"TIFF", "II+\0"sv}, {"TIFF", "MM\0+"sv},
    {"GIF", "GIF8"},          {"PNM", "P5"},       {"PNM", "P6"},
};

const Signature* find_signature(std::string_view file) {
  const auto* found = std::ranges::find_if(kSignatures, [&](const Signature& signature) {
    return file.size() > signature.offset && file.substr(signature.offset).starts_with(signature.bytes);
  });
  return found == std::end(kSignatures) ? nullptr : found;
}

}  // namespace

bool has_image_signature(std::string_view file) { return find_signature(file) != nullptr; }

bool has_image_extension(const std::filesystem::path& path) {
  constexpr std::string_view kExtensions[] = {
      ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo",  ".png",  ".bmp",  ".webp", ".tif", ".tiff", ".gif", ".pgm", ".ppm",
      ".pnm", ".pbm",  ".pfm", ".dng",  ".heic", ".heif", ".avif", ".jxl",  ".jp2", ".tga",  ".exr", ".dcm"};
  return std::ranges::count(kExtensions, lower_case(path.extension().string())) > 0;
}

bool starts_as_image(const std::filesystem::path& path) {
  constexpr int kEnough = 32;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start(kEnough, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), kEnough).gcount());
  // Text may start with "BM" or "P5" too.
  static const std::regex netpbm(R"(^P[56]\s+(#|\d+\s+\d+\s))");
  if (start.starts_with('P')) return std::regex_search(start, netpbm);
  return has_image_signature(start) && (!start.starts_with("BM") || start.find('\0') != std::string::npos);
}

Image decode_image(std::string_view file) {
  if (const Signature* signature = find_signature(file)) return decode_as(signature->format, file);
  if (file.empty()) throw error("it is empty");
  throw error("it is not a JPEG, PNG, BMP, WebP, TIFF, GIF, PGM or PPM file").help("save the picture again as PNG");
}

Image load_image(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    return decode_image(file.bytes());
  } catch (const Error& fault) {
    throw error("cannot read {}: {}", quote(path.string()), fault.what());
  }
}

}  // namespace kiln
