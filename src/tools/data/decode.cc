#include "tools/data/decode.h"

#include <dlfcn.h>
#include <endian.h>
#include <magick/api.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <regex>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "tools/data/level_scale.h"
#include "tools/data/tiff_tags.h"

namespace kiln {
namespace {

/// A small file can claim any size.
constexpr int64_t kMostPixels = int64_t{1} << 28;

/// The library brings some thirty others with it, which a process that reads no picture should not have to load.
template <typename Function>
Function* find(const char* name) {
  static void* const library = dlopen("libGraphicsMagick-Q16.so.3", RTLD_LAZY | RTLD_LOCAL);
  void* const address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) {
    throw error("GraphicsMagick, which decodes pictures, cannot be loaded").help("install libgraphicsmagick-q16-3");
  }
  return reinterpret_cast<Function*>(address);
}

#define KILN_MAGICK(function) find<decltype(function)>(#function)

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

/// What the reader has said of the current file. Only this log has all of libjpeg's warnings: the result holds the
/// first, and a harmless one would hide that pixels are missing.
std::vector<std::string>& remarks() {
  thread_local std::vector<std::string> lines;
  return lines;
}

void start_library() {
  KILN_MAGICK(InitializeMagickEx)(nullptr, MAGICK_OPT_NO_SIGNAL_HANDER, nullptr);
  KILN_MAGICK(SetMagickResourceLimit)(PixelsResource, kMostPixels);
  KILN_MAGICK(SetMagickResourceLimit)(ThreadsResource, 1);
  KILN_MAGICK(SetLogMethod)([](ExceptionType /*type*/, const char* text) { remarks().emplace_back(text); });
  KILN_MAGICK(SetLogEventMask)("coder");
}

struct Outcome : ExceptionInfo {
  Outcome() : ExceptionInfo{} { KILN_MAGICK(GetExceptionInfo)(this); }
  Outcome(const Outcome&) = delete;
  Outcome& operator=(const Outcome&) = delete;
  ~Outcome() { destroy(this); }

  decltype(DestroyExceptionInfo)* destroy = KILN_MAGICK(DestroyExceptionInfo);
};

Error broken(std::string_view format, std::string_view reason) {
  return error("it is a truncated or damaged {} file ({})", format, lower_case(std::string(reason)));
}

/// Cameras leave stray bytes between segments, and a few after the pixels. Many there mean that decoding lost its way.
bool spoils_pixels(const std::string& warning) {
  constexpr int kMostPadding = 32;
  static const std::regex stray(R"((\d{1,10}) extraneous bytes before marker 0x(..))");
  if (std::smatch found; std::regex_search(warning, found, stray)) {
    const int marker = std::stoi(found[2], nullptr, 16);
    const bool may_follow_pixels = marker == 0xc4 || (marker >= 0xd0 && marker <= 0xda);
    return may_follow_pixels && std::stoll(found[1]) > kMostPadding;
  }
  return warning.starts_with("Corrupt") || warning.starts_with("Premature") || warning.starts_with("Inconsistent");
}

/// The reader makes up what is missing, and clamps what does not fit in 16 bits.
void check_remarks(std::string_view format) {
  static const std::regex warning(R"re(JPEG Warning\[\d+\]: "([^"]*)")re");
  static const std::regex other_numbers("Sample format: (IEEE|Signed|Complex)|Bits per sample: (32|64)");
  for (const std::string& remark : remarks()) {
    if (std::smatch found; format == "JPEG" && std::regex_search(remark, found, warning) && spoils_pixels(found[1]))
      throw broken(format, found.str(1));
    if (format == "TIFF" && std::regex_search(remark, other_numbers))
      throw error("its levels are not unsigned integers of up to 16 bits").help("save it as a .npy array");
  }
}

Owned<::Image> read(std::string_view format, std::string_view file) {
  const Owned<ImageInfo> request(KILN_MAGICK(CloneImageInfo)(nullptr), KILN_MAGICK(DestroyImageInfo));
  format.copy(request->magick, format.size());
  request->subrange = 1;  // The first page or frame.
  Outcome outcome;
  KILN_MAGICK(AddDefinitions)(request.get(), "jpeg:max-warnings=10000", &outcome);
  remarks().clear();
  Owned<::Image> image(KILN_MAGICK(BlobToImage)(request.get(), file.data(), file.size(), &outcome),
                       KILN_MAGICK(DestroyImageList));
  const std::string_view reason = outcome.reason != nullptr ? outcome.reason : "no pixels";
  if (outcome.severity == ResourceLimitError || reason.find("resource limit") != std::string_view::npos)
    throw error("it is too large: the limit is {} pixels, if memory allows", with_separators(kMostPixels));
  if (!image && format == "WEBP" && file.substr(0, 64).find("ANIM") != std::string_view::npos)
    throw error("it is an animated WebP file").help("save one frame of it");
  if (!image || outcome.severity >= ErrorException) throw broken(format, reason);
  check_remarks(format);
  return image;
}

/// GraphicsMagick 1.3.40 gives no EXIF profile for a PNG file, so the chunk is looked for here. Empty if there is none.
std::string_view find_png_exif(std::string_view file) {
  // After the signature, each chunk has a length, a name, its content and a checksum.
  uint32_t length = 0;
  for (size_t at = 8; at + 8 <= file.size(); at += size_t{12} + be32toh(length)) {
    std::memcpy(&length, &file[at], sizeof(length));
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, be32toh(length));
  }
  return {};
}

/// Cameras store pixels as the sensor saw them, and say in EXIF which way up that was, as a number from 1 to 8.
int orientation_of(::Image& image, std::string_view format, std::string_view file) {
  size_t size = 0;
  const auto* profile = reinterpret_cast<const char*>(KILN_MAGICK(GetImageProfile)(&image, "EXIF", &size));
  std::string exif(format == "PNG" ? find_png_exif(file) : std::string_view(profile, profile == nullptr ? 0 : size));
  if (format == "TIFF" || exif.empty()) return image.orientation;
  // The library reads EXIF only after the label that it has in a JPEG file.
  if (constexpr std::string_view kLabel{"Exif\0\0", 6}; !exif.starts_with(kLabel)) exif.insert(0, kLabel);
  KILN_MAGICK(SetImageProfile)(&image, "EXIF", reinterpret_cast<const unsigned char*>(exif.data()), exif.size());
  const ImageAttribute* found = KILN_MAGICK(GetImageAttribute)(&image, "EXIF:Orientation");
  return found == nullptr || found->value == nullptr ? 0 : std::atoi(found->value);
}

template <typename Level>
std::vector<Level> levels_of(const ::Image& image, StorageType type) {
  std::vector<Level> levels(image.rows * image.columns * Image::kChannels);
  Outcome outcome;
  if (KILN_MAGICK(DispatchImage)(&image, 0, 0, image.columns, image.rows, "RGB", type, levels.data(), &outcome) == 0)
    throw std::bad_alloc();
  return levels;
}

/// Unset if the levels are bytes as they are.
std::optional<LevelScales> scales_of(const ::Image& image, std::string_view format, std::string_view file) {
  if (format == "BMP") return bmp_scales(file);
  const int depth = std::clamp(static_cast<int>(image.depth), 1, 16);
  if (format == "TIFF" ? 8 % depth == 0 : depth <= 8) return std::nullopt;
  const LevelScale scale = format == "TIFF" ? LevelScale::of_depth(depth) : LevelScale{};
  return LevelScales{scale, scale, scale};
}

}  // namespace

Image decode_as(std::string_view format, std::string_view file) {
  static std::once_flag started;
  std::call_once(started, start_library);
  if (format == "TIFF") check_tiff_colours(file);
  const std::optional<FullRangeFile> widened = format == "PNM" ? with_full_range(file) : std::nullopt;
  Owned<::Image> image = read(format, widened ? std::string_view(widened->file) : file);
  const std::optional<LevelScales> scales = widened && widened->scale.white != UINT8_MAX
                                                ? LevelScales{widened->scale, widened->scale, widened->scale}
                                                : scales_of(*image, format, file);
  const int orientation = orientation_of(*image, format, file);
  if (KILN_MAGICK(TransformColorspace)(image.get(), RGBColorspace) == 0) throw std::bad_alloc();
  if (orientation > TopLeftOrientation && orientation <= LeftBottomOrientation) {
    Outcome outcome;
    image.reset(KILN_MAGICK(AutoOrientImage)(image.get(), static_cast<OrientationType>(orientation), &outcome));
    if (!image) throw std::bad_alloc();
  }

  const ImageSize size{static_cast<int64_t>(image->rows), static_cast<int64_t>(image->columns)};
  if (!scales) return {size, levels_of<uint8_t>(*image, CharPixel)};
  const std::vector<uint16_t> deep = levels_of<uint16_t>(*image, ShortPixel);
  std::vector<float> levels(deep.size());
  for (size_t i = 0; i < deep.size(); ++i) levels[i] = (*scales)[i % Image::kChannels].level(deep[i]);
  return {size, std::move(levels)};
}

}  // namespace kiln
