#include "data/image.h"

#include <spng.h>
#include <turbojpeg.h>

#include <algorithm>
#include <memory>

#include "data/lower_case.h"
#include "data/orientation.h"
#include "frontends/onnx/file/mapped_file.h"
#include "ir/diagnostic.h"

namespace kiln {
namespace {

constexpr std::string_view kJpegSignature = "\xff\xd8\xff";
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";
/// A small file can claim any size.
constexpr int64_t kMostPixels = int64_t{1} << 28;

Image blank_image(int64_t height, int64_t width, int channels) {
  if (height > kMostPixels / width) {
    throw error("it is {} by {} pixels, and the limit is {} in all", width, height, with_separators(kMostPixels));
  }
  return {{height, width}, std::vector<uint8_t>(height * width * channels)};
}

/// Files hold each ink inverted, as Photoshop first wrote them.
void cmyk_to_rgb(std::vector<uint8_t>& pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int light = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) pixels[3 * i + c] = static_cast<uint8_t>((pixels[4 * i + c] * light + 127) / 255);
  }
  pixels.resize(3 * count);
}

Image decode_jpeg(std::string_view file) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  if (!decoder) throw std::bad_alloc();
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string_view reason = tjGetErrorStr2(decoder.get());
    // Cameras often leave stray bytes, which do no harm. Missing ones would be filled in with grey.
    const bool is_truncated = reason.find("remature end") != std::string_view::npos;
    if (is_truncated) throw error("it is a truncated JPEG file");
    if (tjGetErrorCode(decoder.get()) != TJERR_WARNING) throw error("it is a damaged JPEG file ({})", reason);
  };
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  int width = 0, height = 0, subsampling = 0, space = -1;
  const int status = tjDecompressHeader3(decoder.get(), bytes, file.size(), &width, &height, &subsampling, &space);
  // The library also objects to chroma sampling that it has no name for, which it can decode all the same.
  if (width < 1 || space < 0) check(status);
  if (width < 1 || height < 1) throw error("it is a JPEG file that is truncated before its pixels");

  const bool is_cmyk = space == TJCS_CMYK || space == TJCS_YCCK;
  Image image = blank_image(height, width, is_cmyk ? 4 : Image::kChannels);
  check(tjDecompress2(decoder.get(), bytes, file.size(), image.pixels.data(), width, 0, height,
                      is_cmyk ? TJPF_CMYK : TJPF_RGB, TJFLAG_ACCURATEDCT | TJFLAG_LIMITSCANS));
  if (is_cmyk) cmyk_to_rgb(image.pixels);
  return turn_upright(std::move(image), find_jpeg_exif(file));
}

Image decode_png(std::string_view file) {
  const std::unique_ptr<spng_ctx, decltype(&spng_ctx_free)> decoder(spng_ctx_new(0), spng_ctx_free);
  if (!decoder) throw std::bad_alloc();
  const auto check = [](int status) {
    if (status == SPNG_IO_EOF) throw error("it is a truncated PNG file");
    if (status != 0) throw error("it is a damaged PNG file ({})", spng_strerror(status));
  };
  check(spng_set_png_buffer(decoder.get(), file.data(), file.size()));
  spng_ihdr header{};
  check(spng_get_ihdr(decoder.get(), &header));
  Image image = blank_image(header.height, header.width, Image::kChannels);
  check(spng_decode_image(decoder.get(), image.pixels.data(), image.pixels.size(), SPNG_FMT_RGB8, 0));

  spng_decode_chunks(decoder.get());  // EXIF may follow the pixels. Damage there does not spoil them.
  spng_exif exif{};
  if (spng_get_exif(decoder.get(), &exif) != 0) return image;
  return turn_upright(std::move(image), {exif.data, exif.length});
}

}  // namespace

bool has_image_signature(std::string_view file) {
  return file.starts_with(kJpegSignature) || file.starts_with(kPngSignature);
}

bool has_image_extension(const std::filesystem::path& path) {
  constexpr std::string_view kExtensions[] = {".jpg", ".jpeg", ".jpe", ".jfif", ".png"};
  return std::ranges::count(kExtensions, lower_case(path.extension().string())) > 0;
}

Image decode_image(std::string_view file) {
  if (file.starts_with(kJpegSignature)) return decode_jpeg(file);
  if (file.starts_with(kPngSignature)) return decode_png(file);
  throw error("{}", file.empty() ? "it is empty" : "it is neither a JPEG nor a PNG file");
}

Image load_image(const std::filesystem::path& path) {
  const onnx_frontend::MappedFile file(path);
  try {
    return decode_image(file.bytes());
  } catch (const Error& fault) {
    throw error("cannot read {}: {}", quote(path.string()), fault.what()).help("save the picture again as JPEG or PNG");
  }
}

}  // namespace kiln
