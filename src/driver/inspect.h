#pragma once

#include <filesystem>
#include <string>

#include "ir/module.h"
#include "kiln/compile.h"

namespace kiln {

/// Names the point before the first pass.
inline constexpr std::string_view kImportStage = "import";

/// The model as `compile_file` has it just after `stage`, which is kImportStage or a pass. Where the options ask for
/// several versions, it is the most general one for the best target.
Module compile_until(const std::filesystem::path& model, const std::string& stage, const CompileOptions& options);

}  // namespace kiln
