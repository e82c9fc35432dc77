#pragma once
// Builds a preprocessing config into a model, whose picture input then takes uint8[frame_height, frame_width, 3].

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/module.h"
#include "tools/data/preprocess_config.h"

namespace kiln {

using ImportWithShapes = std::function<std::vector<Module>(const std::map<std::string, Ints>&)>;

/// Imports the model's cases with `shapes`, and with the picture's sizes fixed as far as the config fixes them.
std::vector<Module> import_with_frame_input(const ImportWithShapes& import, std::map<std::string, Ints> shapes,
                                            const PreprocessConfig& config);

}  // namespace kiln
