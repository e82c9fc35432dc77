#pragma once
// A hub's preprocessor_config.json, read as the image processors of transformers read it.

#include <vector>

#include "tools/data/config_entry.h"
#include "tools/data/preprocess_config.h"

namespace kiln {

bool is_hub_config(const std::vector<ConfigEntry>& entries);

/// Sets the sizes, the filter and the levels. Throws an Error that names any key or value whose effect is not
/// implemented.
void read_hub_config(const std::vector<ConfigEntry>& entries, PreprocessConfig& config);

}  // namespace kiln
