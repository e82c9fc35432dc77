#pragma once

#include <string_view>

#include "tools/data/image.h"

namespace kiln {

/// Decodes with GraphicsMagick's reader of `format`, such as "JPEG". Throws an Error that says what is wrong with "it".
Image decode_as(std::string_view format, std::string_view file);

}  // namespace kiln
