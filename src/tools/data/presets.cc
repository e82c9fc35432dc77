#include "tools/data/presets.h"

#include "support/lower_case.h"

namespace kiln {

std::optional<Preset> find_preset(const std::string& name) {
  const std::string lower = lower_case(name);
  if (lower == "imagenet") return Preset::kImagenet;
  if (lower == "yolo") return Preset::kYolo;
  if (lower == "unit") return Preset::kUnit;
  return std::nullopt;
}

PreprocessConfig expand_preset(Preset preset, ImageSize declared, bool takes_floats) {
  const auto declared_or = [&](int64_t side) {
    return ImageSize{declared.height > 0 ? declared.height : side, declared.width > 0 ? declared.width : side};
  };
  PreprocessConfig config;
  if (preset == Preset::kYolo) config.letterbox = declared_or(640);
  if (preset == Preset::kImagenet) {
    config.crop = declared_or(224);
    config.shorter_side = std::max(config.crop->height, config.crop->width) * 256 / 224;
  }
  if (!takes_floats) return config;
  config.scale = {1.0 / 255};
  if (preset == Preset::kImagenet) {
    config.mean = {0.485 * 255, 0.456 * 255, 0.406 * 255};
    config.scale = {1 / (0.229 * 255), 1 / (0.224 * 255), 1 / (0.225 * 255)};
  }
  return config;
}

}  // namespace kiln
