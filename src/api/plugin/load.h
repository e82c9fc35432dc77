#pragma once

#include <map>
#include <memory>
#include <string>

#include "kiln/compile.h"

namespace kiln {
namespace onnx_frontend {
struct Converter;
}

/// Loads the plugins of `options` that this process has not loaded yet, which then stay. Gives their converters and
/// the options' own, by operator. Throws Error for a file that is no plugin of this release.
std::map<std::string, std::shared_ptr<const onnx_frontend::Converter>> load_plugins(const CompileOptions& options);

}  // namespace kiln
