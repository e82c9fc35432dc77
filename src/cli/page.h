#pragma once

#include <filesystem>

#include "kiln/compile.h"

namespace kiln::cli {

/// Compiles and times the model if this machine can, and writes its page. If it does not compile, the page says why,
/// and that Error is thrown after the page is written.
void write_page(const std::filesystem::path& model, const std::filesystem::path& output, const CompileOptions& options,
                bool json);

}  // namespace kiln::cli
