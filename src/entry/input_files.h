#pragma once
// The files that a command reads, which none of its outputs may replace.

#include <filesystem>

#include "entry/files.h"
#include "kiln/compile.h"

namespace kiln {

/// The schedules, the tuning log, the preprocessing config and the plugins.
Paths option_files(const CompileOptions& options);

/// Those, the model and its external data. A file that is no ONNX model has none.
Paths input_files(const std::filesystem::path& model, const CompileOptions& options = {});

/// The library, its companions and the offload reports.
std::vector<Destination> compile_destinations(const std::filesystem::path& library, const CompileOptions& options);

}  // namespace kiln
