#include "tools/data/hub_config.h"

#include <algorithm>
#include <array>
#include <set>

#include "support/diagnostic.h"

namespace kiln {
namespace {

using runtime::Filter;

constexpr const char* kRemedy = "write a config of tensorkiln's own keys, or prepare the pictures yourself";

struct Statistics {
  std::array<double, 3> mean, deviation;
};
constexpr Statistics kHalves{{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
constexpr Statistics kImagenet{{0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
constexpr Statistics kClip{{0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}};

/// What `size` means when it is one number.
enum class Sizing : uint8_t {
  kSquare,
  kShorterSide,
  /// The crop, which is `crop_pct` of the shorter side. From 384 on, a square that the picture is stretched to.
  kConvNext,
  /// The shorter side, unless the longer would pass `max_size`.
  kDetr,
};

/// A file holds only some keys, and the rest are its processor's defaults.
struct Processor {
  std::string_view name;
  Sizing sizing;
  int64_t size;
  /// 0 if it never crops.
  int64_t crop;
  Filter filter;
  const Statistics& statistics;
};

constexpr Processor kProcessors[] = {
    {"ViT", Sizing::kSquare, 224, 0, Filter::kBilinear, kHalves},
    {"Beit", Sizing::kSquare, 256, 224, Filter::kBicubic, kHalves},
    {"Bit", Sizing::kShorterSide, 224, 224, Filter::kBicubic, kClip},
    {"CLIP", Sizing::kShorterSide, 224, 224, Filter::kBicubic, kClip},
    {"ConditionalDetr", Sizing::kDetr, 800, 0, Filter::kBilinear, kImagenet},
    {"ConvNext", Sizing::kConvNext, 384, 0, Filter::kBilinear, kHalves},
    {"DeformableDetr", Sizing::kDetr, 800, 0, Filter::kBilinear, kImagenet},
    {"DeiT", Sizing::kSquare, 256, 224, Filter::kBicubic, kHalves},
    {"Detr", Sizing::kDetr, 800, 0, Filter::kBilinear, kImagenet},
    {"MobileNetV1", Sizing::kShorterSide, 256, 224, Filter::kBilinear, kHalves},
    {"MobileNetV2", Sizing::kShorterSide, 256, 224, Filter::kBilinear, kHalves},
    {"Segformer", Sizing::kSquare, 512, 0, Filter::kBilinear, kImagenet},
    {"Siglip", Sizing::kSquare, 224, 0, Filter::kBicubic, kHalves},
};

/// These concern labels, the container of the result, or a conversion that every picture gets here.
constexpr std::string_view kKeysWithoutEffect[] = {
    "_processor_class", "_valid_processor_keys",  "data_format",    "device",
    "disable_grouping", "do_convert_annotations", "do_convert_rgb", "do_reduce_labels",
    "format",           "processor_class",        "reduce_labels",  "return_segmentation_masks",
    "return_tensors"};

/// The entries, and which of them have been looked at.
class Keys {
 public:
  explicit Keys(const std::vector<ConfigEntry>& entries) : entries_(entries) {}

  /// Null if the key is missing or has no value.
  const ConfigEntry* take(std::string_view key) {
    taken_.insert(key);
    const auto found = std::ranges::find(entries_.rbegin(), entries_.rend(), key, &ConfigEntry::key);  // As in Python.
    return found == entries_.rend() || found->is_empty() ? nullptr : &*found;
  }

  /// Every step is on unless it is turned off.
  bool does(std::string_view key) {
    const ConfigEntry* entry = take(key);
    if (entry != nullptr && !entry->truth()) throw entry->is_not("true or false");
    return entry == nullptr || entry->truth() == true;
  }

  /// One that asks for something, and that nothing has taken.
  [[nodiscard]] const ConfigEntry* left_over() const {
    const auto found = std::ranges::find_if(entries_, [&](const ConfigEntry& entry) {
      return !taken_.contains(entry.key) && !entry.is_empty() && entry.truth() != false;
    });
    return found == entries_.end() ? nullptr : &*found;
  }

 private:
  const std::vector<ConfigEntry>& entries_;
  std::set<std::string_view> taken_{std::begin(kKeysWithoutEffect), std::end(kKeysWithoutEffect)};
};

/// The oldest files, which are those of ViT, name none.
const Processor& find_processor(const ConfigEntry* type) {
  if (type == nullptr) return kProcessors[0];
  std::vector<std::string_view> names;
  for (const Processor& processor : kProcessors) {
    for (const char* suffix : {"ImageProcessor", "ImageProcessorFast", "FeatureExtractor"})
      if (type->text == std::string(processor.name) + suffix) return processor;
    names.push_back(processor.name);
  }
  throw error("`{}` is {}, which is not implemented", type->key, quote(type->text))
      .at(type->place)
      .note(fmt::format("the image processors that are: {}", fmt::join(names, ", ")))
      .help(kRemedy);
}

double positive_number(const ConfigEntry& entry) {
  const std::vector<double> numbers = entry.numbers();
  if (numbers.size() != 1 || numbers[0] <= 0) throw entry.is_not("a number above 0");
  return numbers[0];
}

int64_t one_side(const ConfigEntry& entry) {
  const std::vector<int64_t> sides = entry.sides();
  if (sides.size() != 1) throw entry.is_not("one length");
  return sides[0];
}

/// In any of the forms that `size` and `crop_size` have had.
struct Size {
  std::optional<ImageSize> exact;
  std::optional<int64_t> shorter, longer;
};

Size read_size(const ConfigEntry* entry, int64_t otherwise, bool is_square) {
  if (entry == nullptr || entry->fields.empty()) {
    const std::vector<int64_t> sides = entry != nullptr ? entry->sides() : std::vector{otherwise};
    if (is_square || sides.size() == 2) return {.exact = ImageSize{sides.front(), sides.back()}};
    return {.shorter = sides[0]};
  }
  Keys fields(entry->fields);
  Size size;
  if (const ConfigEntry* shorter = fields.take("shortest_edge")) {
    size.shorter = one_side(*shorter);
    if (const ConfigEntry* longer = fields.take("longest_edge")) size.longer = one_side(*longer);
  } else if (const ConfigEntry* height = fields.take("height"), *width = fields.take("width"); height && width) {
    size.exact = {one_side(*height), one_side(*width)};
  }
  const ConfigEntry* other = fields.left_over();
  if (other == nullptr && (size.exact || size.shorter)) return size;
  throw error("`{}` has {}, which is not implemented", entry->key,
              other != nullptr ? "`" + other->key + "`" : "one side")
      .at(entry->place)
      .help("give it `height` and `width`, or `shortest_edge`");
}

void read_resize(Keys& keys, const Processor& processor, PreprocessConfig& config) {
  constexpr int64_t kDetrLongerSide = 1333, kConvNextStretchesFrom = 384;
  const Sizing sizing = processor.sizing;
  const ConfigEntry* entry = keys.take("size");
  const bool is_spelled_out = entry != nullptr && !entry->fields.empty();
  if (is_spelled_out) keys.take("default_to_square");
  const ConfigEntry* limit = sizing == Sizing::kDetr ? keys.take("max_size") : nullptr;
  const ConfigEntry* share = sizing == Sizing::kConvNext ? keys.take("crop_pct") : nullptr;
  if (!keys.does("do_resize")) return;

  Size size = read_size(entry, processor.size, sizing == Sizing::kSquare);
  if (sizing == Sizing::kDetr && size.shorter && !is_spelled_out)
    size.longer = limit != nullptr ? one_side(*limit) : kDetrLongerSide;
  const bool is_taken = size.exact ? sizing != Sizing::kConvNext
                                   : sizing != Sizing::kSquare && size.longer.has_value() == (sizing == Sizing::kDetr);
  if (!is_taken) {
    throw error("this form of `size` is not implemented for {}", processor.name).at(config.source).help(kRemedy);
  }
  config.resize = size.exact;
  config.shorter_side = size.shorter;
  config.longer_side = size.longer;
  if (sizing != Sizing::kConvNext || !size.shorter) return;
  const ImageSize square{*size.shorter, *size.shorter};
  if (square.height >= kConvNextStretchesFrom) {
    config.shorter_side.reset();
    config.resize = square;
    return;
  }
  const double part = share != nullptr ? positive_number(*share) : 0.875;
  if (share != nullptr && (part < 0.01 || part > 1)) throw share->is_not("a share from 0.01 to 1");
  config.crop = square;
  config.shorter_side = static_cast<int64_t>(static_cast<double>(square.height) / part);
}

void read_crop(Keys& keys, const Processor& processor, PreprocessConfig& config) {
  const ConfigEntry* entry = keys.take("crop_size");
  if (processor.crop == 0 || !keys.does("do_center_crop")) return;
  config.crop = read_size(entry, processor.crop, true).exact;
  const int64_t shorter = config.shorter_side.value_or(0);
  const ImageSize least = config.resize.value_or(ImageSize{shorter, shorter});
  if (!config.crop || config.crop->height > least.height || config.crop->width > least.width) {
    throw error("a `crop_size` is implemented only as a height and width that lie within the resized picture")
        .at(entry != nullptr ? entry->place : config.source)
        .help(kRemedy);
  }
}

Filter read_filter(const ConfigEntry& entry) {
  const std::vector<double> number = entry.numbers();
  if (number == std::vector{0.0}) return Filter::kNearest;
  if (number == std::vector{2.0}) return Filter::kBilinear;
  if (number == std::vector{3.0}) return Filter::kBicubic;
  throw entry.is_not("implemented").help("0 is nearest, 2 bilinear and 3 bicubic; the last is closest to Lanczos' 1");
}

std::vector<double> read_channels(const ConfigEntry* entry, const std::array<double, 3>& otherwise) {
  return entry != nullptr ? entry->channels() : std::vector(otherwise.begin(), otherwise.end());
}

void read_levels(Keys& keys, const Processor& processor, PreprocessConfig& config) {
  const ConfigEntry *factor = keys.take("rescale_factor"), *mean = keys.take("image_mean");
  const ConfigEntry* deviation = keys.take("image_std");
  const double rescale = !keys.does("do_rescale") ? 1 : factor != nullptr ? positive_number(*factor) : 1.0 / 255;
  config.scale = {rescale};
  if (!keys.does("do_normalize")) return;
  config.mean = read_channels(mean, processor.statistics.mean);
  config.scale = read_channels(deviation, processor.statistics.deviation);
  if (deviation != nullptr && std::ranges::count(config.scale, 0) > 0) throw deviation->is_not("free of zeros");
  for (double& level : config.mean) level /= rescale;
  for (double& scale : config.scale) scale = rescale / scale;
}

}  // namespace

bool is_hub_config(const std::vector<ConfigEntry>& entries) {
  constexpr std::string_view kSigns[] = {"image_processor_type", "feature_extractor_type", "do_resize", "do_normalize",
                                         "do_rescale"};
  return std::ranges::any_of(entries, [&](const auto& entry) { return std::ranges::count(kSigns, entry.key) > 0; });
}

void read_hub_config(const std::vector<ConfigEntry>& entries, PreprocessConfig& config) {
  Keys keys(entries);
  const ConfigEntry *older = keys.take("feature_extractor_type"), *newer = keys.take("image_processor_type");
  const ConfigEntry* type = newer != nullptr ? newer : older;
  const Processor& processor = find_processor(type);
  read_resize(keys, processor, config);
  read_crop(keys, processor, config);
  read_levels(keys, processor, config);
  const ConfigEntry* filter = keys.take("resample");
  config.filter = filter != nullptr ? read_filter(*filter) : processor.filter;
  // Without a `pad_size`, it pads only the smaller pictures of a batch.
  if (processor.sizing == Sizing::kDetr) keys.take("do_pad");

  const ConfigEntry* other = keys.left_over();
  if (other == nullptr) return;
  throw error("`{}` is not implemented for {}, and may change what the model gets", other->key, processor.name)
      .at(other->place)
      .help(type == nullptr
                ? "the file names no processor, so it is read as ViT's: add its `image_processor_type`"
                : "if it has no effect, remove it from a copy of the file; otherwise " + std::string(kRemedy));
}

}  // namespace kiln
