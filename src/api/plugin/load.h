#pragma once

#include "frontends/onnx/import.h"

namespace kiln {

class Converters;

/// Whether the plugin is written in Python.
bool is_script(const std::filesystem::path& plugin);

/// Gives the converters in such a plugin, which must last as long as the process. Only Python itself has one to set.
using ScriptReader = const Converters* (*)(const std::filesystem::path&);
void set_script_reader(ScriptReader reader);
bool can_read_scripts();

/// Loads the plugins that this process has not loaded yet, which then stay. Gives their converters and the calling
/// program's `own`, which may be null. Throws Error for a file that is no plugin of this release.
onnx_frontend::ConverterTable load_plugins(const std::vector<std::filesystem::path>& plugins, const Converters* own);

}  // namespace kiln
