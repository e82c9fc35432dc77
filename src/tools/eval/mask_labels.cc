#include "tools/eval/mask_labels.h"

#include <algorithm>

#include "support/diagnostic.h"
#include "support/read_file.h"
#include "tools/eval/class_labels.h"

namespace kiln::eval {
namespace {

namespace fs = std::filesystem;

/// [H, W], [N, H, W] or [N, 1, H, W].
bool holds_masks(const ArrayStream& array) {
  const std::vector<int64_t>& shape = array.shape();
  const bool has_mask_shape = shape.size() == 2 || shape.size() == 3 || (shape.size() == 4 && shape[1] == 1);
  return has_mask_shape && std::string_view("iub").find(array.type().kind) != std::string_view::npos &&
         std::ranges::count(shape, 0) == 0;
}

int64_t mask_count(const ArrayStream& array) { return array.shape().size() == 2 ? 1 : array.shape().front(); }

/// Three bytes for each entry; empty unless it is a PNG file with a palette.
std::string_view png_palette(std::string_view file) {
  constexpr size_t kSignature = 8, kColourType = 25, kAroundChunk = 12;
  constexpr char kIndexed = 3;
  if (!file.starts_with("\x89PNG") || file.size() <= kColourType || file[kColourType] != kIndexed) return {};
  for (size_t at = kSignature; at + kAroundChunk <= file.size();) {
    size_t length = 0;
    for (const unsigned char byte : file.substr(at, 4)) length = length << 8 | byte;
    if (file.substr(at + 4, 4) == "PLTE") return file.substr(at + 8, length);
    at += length + kAroundChunk;
  }
  return {};
}

/// The decoder gives colours, so a palette's are looked up again. Pascal VOC has its classes that way.
Mask read_mask_picture(const fs::path& path) {
  const std::string file = read_file(path);
  const Image image = load_image(path);
  const std::string_view palette = png_palette(file);
  std::map<std::string_view, int64_t> entries;
  for (size_t at = 0; at + 3 <= palette.size(); at += 3) entries.emplace(palette.substr(at, 3), at / 3);

  const auto not_classes = [&] {
    return error("the pixels of {} are not classes' numbers", quote(path.string()))
        .help("save masks as PNG files of 8-bit grey or with a palette, or as .npy files of integers");
  };
  const auto* levels = std::get_if<std::vector<uint8_t>>(&image.levels);
  if (levels == nullptr) throw not_classes();
  Mask mask{image.size};
  for (size_t at = 0; at < levels->size(); at += Image::kChannels) {
    const uint8_t* pixel = &(*levels)[at];
    const auto entry = entries.find({reinterpret_cast<const char*>(pixel), Image::kChannels});
    if (entry == entries.end() && (pixel[0] != pixel[1] || pixel[0] != pixel[2])) throw not_classes();
    mask.classes.push_back(entry == entries.end() ? pixel[0] : entry->second);
  }
  return mask;
}

std::vector<ArrayStream> open_named(const fs::path& path) try { return open_arrays(path); } catch (Error& fault) {
  throw std::move(fault).at(path.string());
}

}  // namespace

std::optional<MaskLabels> MaskLabels::from_folder(const fs::path& folder, const fs::path& data, const Files& files) {
  MaskLabels labels;
  labels.description_ = "masks from " + folder.string();
  for (const fs::path& file : files) {
    for (fs::path mask : {folder / file.lexically_relative(data), folder / file.filename()}) {
      for (const char* extension : {".png", ".npy"}) {
        std::error_code ignored;
        mask.replace_extension(extension);
        if (fs::is_regular_file(mask, ignored) && !fs::equivalent(mask, file, ignored))
          labels.files_.emplace(file, mask);
      }
    }
  }
  return labels.files_.empty() ? std::nullopt : std::optional(std::move(labels));
}

std::optional<MaskLabels> MaskLabels::from_arrays(const fs::path& path) {
  const std::vector<ArrayStream> arrays = open_named(path);
  // A .npy file of rank 2 is a column of classes, or a mistake for one.
  if (arrays.empty() || !std::ranges::all_of(arrays, holds_masks) ||
      (arrays.front().name().empty() && arrays.front().shape().size() == 2))
    return std::nullopt;
  MaskLabels labels;
  labels.description_ = "masks from " + path.string();
  labels.arrays_.assign(arrays.begin(), arrays.end());
  return labels;
}

void MaskLabels::open(const fs::path& path) {
  check_all_used();
  const ArrayStream array = open_named(path).at(0);
  if (!holds_masks(array)) {
    throw error("the mask in {} is {}[{}]", quote(path.string()), to_string(array.type()),
                fmt::join(array.shape(), ", "))
        .help("give a class's number for each pixel, as integers [height, width]");
  }
  arrays_.push_back(array);
}

Mask MaskLabels::next(const Batch::Sample& sample) {
  if (!files_.empty() && sample.row == 0) {
    const fs::path& path = files_.at(sample.file);
    if (path.extension() == ".png") return read_mask_picture(path);
    open(path);
  }
  if (arrays_.empty()) throw error("there are more samples than masks").help("give one mask for each sample");
  ArrayStream& array = arrays_.front();
  const ImageSize size{array.shape().end()[-2], array.shape().back()};
  Mask mask{size, integers_of(array.read({size.height, size.width}))};
  if (++given_ == mask_count(array)) {
    arrays_.pop_front();
    given_ = 0;
  }
  return mask;
}

void MaskLabels::check_all_used() const {
  if (!arrays_.empty()) throw error("there are more masks than samples").help("give one mask for each sample");
}

}  // namespace kiln::eval
