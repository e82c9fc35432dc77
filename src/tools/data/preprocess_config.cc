#include "tools/data/preprocess_config.h"

#include <algorithm>
#include <functional>
#include <map>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "support/mapped_file.h"
#include "support/suggest.h"
#include "tools/data/config_entry.h"
#include "tools/data/frame_port.h"
#include "tools/data/hub_config.h"
#include "tools/data/presets.h"

namespace kiln {
namespace {

constexpr int kFormatVersion = 1;
constexpr size_t kLargestFile = 1 << 20;

/// The keys that have a value.
using Entries = std::map<std::string, ConfigEntry>;

/// Each spelling of each key.
const std::map<std::string_view, std::string_view>& key_spellings() {
  static const std::map<std::string_view, std::string_view> spellings{{"version", "version"},
                                                                      {"input", "input"},
                                                                      {"resize", "resize"},
                                                                      {"crop", "crop"},
                                                                      {"center_crop", "crop"},
                                                                      {"centre_crop", "crop"},
                                                                      {"letterbox", "letterbox"},
                                                                      {"pad_value", "pad_value"},
                                                                      {"interpolation", "interpolation"},
                                                                      {"color", "color"},
                                                                      {"colour", "color"},
                                                                      {"layout", "layout"},
                                                                      {"rescale", "rescale"},
                                                                      {"mean", "mean"},
                                                                      {"scale", "scale"},
                                                                      {"std", "std"},
                                                                      {"multiple", "multiple"},
                                                                      {"resizer", "resizer"},
                                                                      {"frame", "frame"},
                                                                      {"yuv_matrix", "yuv_matrix"},
                                                                      {"yuv_range", "yuv_range"},
                                                                      {"pitch", "pitch"},
                                                                      {"region", "region"},
                                                                      {"batch", "batch"},
                                                                      {"mapping", "mapping"}};
  return spellings;
}

/// Whether it is one of the keys that may be added to a hub's config, which says nothing of these.
bool suits_hub_config(const ConfigEntry& entry) {
  constexpr std::string_view kKeys[] = {"input", "layout", "frame", "yuv_matrix", "yuv_range",
                                        "pitch", "region", "batch", "mapping"};
  return std::ranges::count(kKeys, entry.key) > 0;
}

Error unknown_key(const ConfigEntry& entry) {
  std::vector<std::string_view> spellings, keys;
  for (const auto& [spelling, key] : key_spellings()) {
    spellings.push_back(spelling);
    if (spelling == key) keys.push_back(key);
  }
  // A key from another tool often holds ours, as mean_values and color_format do.
  std::string nearest = entry.key;
  const auto held = std::ranges::find_if(keys, [&](auto key) { return entry.key.find(key) != std::string::npos; });
  if (held != keys.end() && entry.key.size() > held->size() + 2) nearest = *held;
  return error("unknown key {}", quote(entry.key))
      .at(entry.place)
      .note(fmt::format("the keys are {}", fmt::join(keys, ", ")))
      .help(suggest(nearest, spellings));
}

/// Comes before all else, since a newer file may have keys that we lack.
void check_version(const std::vector<ConfigEntry>& entries) {
  const auto entry = std::ranges::find(entries, "version", &ConfigEntry::key);
  if (entry == entries.end() || entry->words.empty() || entry->numbers() == std::vector<double>{kFormatVersion}) return;
  throw error("the config has version {}, and this tensorkiln reads version {}", fmt::join(entry->words, " "),
              kFormatVersion)
      .at(entry->place)
      .help("upgrade tensorkiln");
}

Entries by_key(std::vector<ConfigEntry> list) {
  Entries entries;
  for (ConfigEntry& entry : list) {
    const auto spelling = key_spellings().find(entry.key);
    if (spelling == key_spellings().end()) throw unknown_key(entry);
    entry.require_plain();
    const auto [earlier, is_new] = entries.try_emplace(std::string(spelling->second), entry);
    if (!is_new) {
      throw error("`{}` is given twice", entry.key)
          .at(entry.place)
          .note("it is also at " + earlier->second.place)
          .help("keep one");
    }
  }
  std::erase_if(entries, [](const auto& item) { return item.second.words.empty(); });
  return entries;
}

const ConfigEntry* find(const Entries& entries, const std::string& key) {
  const auto found = entries.find(key);
  return found == entries.end() ? nullptr : &found->second;
}

/// A size, or true for the model's.
std::optional<ImageSize> read_canvas(const ConfigEntry* entry) {
  if (entry == nullptr || entry->truth() == false) return std::nullopt;
  if (entry->truth()) return ImageSize{};
  const std::vector<int64_t> sides = entry->sides();
  return ImageSize{sides.front(), sides.back()};
}

void read_geometry(const Entries& entries, PreprocessConfig& config) {
  const ConfigEntry* resize = find(entries, "resize");
  config.resize = read_canvas(resize);
  config.crop = read_canvas(find(entries, "crop"));
  config.letterbox = read_canvas(find(entries, "letterbox"));
  if (config.letterbox) {
    const std::string& place = entries.at("letterbox").place;
    if (config.crop) {
      throw error("`letterbox` keeps the whole picture, and `crop` cuts it").at(place).help("keep one of the two");
    }
    const ImageSize size = std::exchange(config.resize, std::nullopt).value_or(ImageSize{});
    if (config.letterbox->height == 0) config.letterbox = size;
    if (size.height > 0 && size != config.letterbox) {
      throw error("`letterbox` and `resize` give different sizes").at(place).help("leave `resize` out");
    }
  }
  if (config.crop && config.resize && config.resize->height > 0 && resize->sides().size() == 1) {
    config.shorter_side = std::exchange(config.resize, std::nullopt)->height;
  }
  if (const ConfigEntry* entry = find(entries, "multiple")) {
    if (entry->sides().size() != 1) throw entry->is_not("one number").help("write multiple: 32");
    if (config.crop) {
      throw error("`multiple` pads the picture, and `crop` fixes its size")
          .at(entry->place)
          .help("keep one of the two");
    }
    config.multiple = entry->sides().front();
  }
}

/// Three values.
std::vector<double> read_channels(const Entries& entries, const std::string& key, double otherwise) {
  const ConfigEntry* entry = find(entries, key);
  if (entry == nullptr) return {otherwise, otherwise, otherwise};
  std::vector<double> values = entry->channels();
  if (otherwise == 1 && std::ranges::count(values, 0) > 0) {
    throw error("`{}` is 0, which leaves nothing of the picture", key)
        .at(entry->place)
        .help("write 1, or leave it out");
  }
  return values;
}

void read_levels(const Entries& entries, PreprocessConfig& config) {
  config.pad_value = read_channels(entries, "pad_value", config.pad_value.front());
  if (std::ranges::any_of(config.pad_value, [](double level) { return level < 0 || level > 255; })) {
    throw entries.at("pad_value")
        .is_not("a level from 0 to 255")
        .help("give the level before `mean` and `scale` apply");
  }
  const std::vector<double> rescale = read_channels(entries, "rescale", 1);
  const std::vector<double> deviation = read_channels(entries, "std", 1);
  config.mean = read_channels(entries, "mean", 0);
  config.scale = read_channels(entries, "scale", 1);
  if (!entries.contains("rescale") &&
      std::ranges::all_of(config.mean, [](double mean) { return mean > 0 && mean < 1; })) {
    config.warnings.push_back(entries.at("mean").place +
                              ": `mean` is below 1, but is taken from levels of 0 to 255; "
                              "if it is meant for levels of 0 to 1, write rescale: 1/255");
  }
  if (entries.contains("rescale") && rescale[0] > 0 &&
      std::ranges::all_of(config.mean, [&](double mean) { return mean > 255 * rescale[0]; })) {
    config.warnings.push_back(entries.at("mean").place +
                              ": `mean` is above every level, since it is taken after `rescale`; "
                              "if it is meant for levels of 0 to 255, leave `rescale` out");
  }
  for (size_t c = 0; c < rescale.size(); ++c) {
    config.mean[c] /= rescale[c];
    config.scale[c] *= rescale[c] / deviation[c];
  }
}

runtime::Filter read_filter(const Entries& entries) {
  using enum runtime::Filter;
  const ConfigEntry *resizer = find(entries, "resizer"), *entry = find(entries, "interpolation");
  const size_t choice =
      entry != nullptr ? entry->choice({"bilinear", "linear", "bicubic", "cubic", "nearest", "area"}) : 0;
  if (resizer != nullptr && resizer->choice({"pillow", "pil", "opencv", "cv2"}) >= 2) {
    return std::array{
        kOpenCvBilinear, kOpenCvBilinear, kOpenCvBicubic, kOpenCvBicubic, kOpenCvNearest, kOpenCvArea}[choice];
  }
  constexpr std::array kPillows{kBilinear, kBilinear, kBicubic, kBicubic, kNearest};
  if (entry != nullptr && choice >= kPillows.size()) throw entry->is_not("one of Pillow's").help("add resizer: opencv");
  return kPillows[choice];
}

std::optional<bool> read_switch(const Entries& entries, const std::string& key) {
  const ConfigEntry* entry = find(entries, key);
  if (entry == nullptr) return std::nullopt;
  if (entry->truth()) return entry->truth();
  throw entry->is_not("true or false").help(fmt::format("write {}: true; the numbers go with each run", key));
}

FrameOptions read_frame(const Entries& entries) {
  FrameOptions frame;
  if (const ConfigEntry* entry = find(entries, "frame"))
    frame.format.pixels =
        static_cast<runtime::Pixels>(entry->choice({std::begin(kPixelsNames), std::end(kPixelsNames)}));
  const auto yuv_choice = [&](const std::string& key, const std::vector<std::string_view>& names) -> size_t {
    const ConfigEntry* entry = find(entries, key);
    if (entry == nullptr) return 0;
    if (frame.format.is_yuv()) return entry->choice(names);
    throw error("`{}` is given, but the frame is {}", key, to_string(frame.format))
        .at(entry->place)
        .help("name the camera's format, as in frame: nv12");
  };
  frame.format.is_bt709 = yuv_choice("yuv_matrix", {"bt601", "bt709", "bt.601", "bt.709", "601", "709"}) % 2 == 1;
  frame.format.is_full_range = yuv_choice("yuv_range", {"limited", "full"}) == 1;
  frame.has_pitch = read_switch(entries, "pitch").value_or(false);
  frame.has_region = read_switch(entries, "region").value_or(frame.has_pitch);
  if (frame.has_pitch && !frame.has_region) {
    throw error("with `pitch`, only a region can tell the picture's width")
        .at(entries.at("region").place)
        .help("leave `region` out");
  }
  frame.has_batch = read_switch(entries, "batch").value_or(false);
  frame.gives_mapping = read_switch(entries, "mapping").value_or(false);
  return frame;
}

void read_choices(const Entries& entries, PreprocessConfig& config) {
  if (const ConfigEntry* entry = find(entries, "input")) {
    if (entry->text.empty()) throw entry->is_not("one name").help("give the name of the input that takes the picture");
    config.input = entry->text;
  }
  if (const ConfigEntry* entry = find(entries, "color")) {
    using enum Color;
    config.color = std::array{kRgb, kBgr, kGrey, kGrey, kGrey, kGrey}[entry->choice(
        {"rgb", "bgr", "grey", "gray", "greyscale", "grayscale"})];
  }
  if (const ConfigEntry* entry = find(entries, "layout")) {
    using enum ImageLayout;
    config.layout = std::array{kChannelsFirst, kChannelsFirst, kChannelsLast,
                               kChannelsLast}[entry->choice({"nchw", "chw", "nhwc", "hwc"})];
  }
}

}  // namespace

PreprocessConfig parse_preprocess_config(std::string_view text, const std::string& source) {
  std::vector<ConfigEntry> list = parse_config_entries(text, source);
  if (list.empty()) {
    throw error("the config is empty").at(source).help("for levels of 0 to 255 as they are, write scale: 1");
  }
  check_version(list);
  PreprocessConfig config{.source = source};
  const bool is_hubs = is_hub_config(list);
  if (is_hubs) {
    std::vector<ConfigEntry> hubs = list;
    std::erase_if(hubs, suits_hub_config);
    read_hub_config(hubs, config);
    std::erase_if(list, std::not_fn(suits_hub_config));
  }
  const Entries entries = by_key(std::move(list));
  if (!is_hubs) {
    read_geometry(entries, config);
    read_levels(entries, config);
    config.filter = read_filter(entries);
  }
  read_choices(entries, config);
  config.frame = read_frame(entries);
  return config;
}

PreprocessConfig read_preprocess_config(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::optional<Preset> preset = find_preset(path.string());
  if (preset && !std::filesystem::is_regular_file(path, ignored)) return {.source = path.string(), .preset = preset};
  if (!std::filesystem::exists(path, ignored))
    throw error("there is no preprocessing config or preset {}", quote(path.string())).help(kPresetsRemedy);
  const MappedFile file(path);
  if (file.bytes().size() > kLargestFile || has_image_signature(file.bytes())) {
    throw error("{} is not a preprocessing config", quote(path.string())).help("give a short YAML or JSON file");
  }
  return parse_preprocess_config(file.bytes(), path.string());
}

}  // namespace kiln
