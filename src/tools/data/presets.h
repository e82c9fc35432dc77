#pragma once
// The configs that `--preprocess` knows by name.

#include <optional>
#include <string>

#include "tools/data/preprocess_config.h"

namespace kiln {

inline constexpr const char* kPresetsRemedy =
    "give --preprocess imagenet (a centre crop, with ImageNet's mean and deviation), yolo (a letterbox, 0 to 1), "
    "unit (stretched, 0 to 1), or a config file";

/// In any case.
std::optional<Preset> find_preset(const std::string& name);

/// What the preset means for an input of this size, in which an open side is -1. An input of integers takes its
/// geometry alone.
PreprocessConfig expand_preset(Preset preset, ImageSize declared, bool takes_floats);

}  // namespace kiln
