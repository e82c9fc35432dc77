#pragma once

#include "frontends/onnx/import.h"

namespace kiln {

class Converters;

/// Loads the plugins that this process has not loaded yet, which then stay. Gives their converters and the calling
/// program's `own`, which may be null. Throws Error for a file that is no plugin of this release.
onnx_frontend::ConverterTable load_plugins(const std::vector<std::filesystem::path>& plugins, const Converters* own);

}  // namespace kiln
