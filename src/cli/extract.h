#pragma once

#include <filesystem>
#include <functional>

#include "cli/report.h"
#include "kiln/compile.h"

namespace kiln::cli {

/// `kiln inspect --extract`: saves the part of a model between the inputs and outputs of `options` as ONNX.
/// `describe` gives the part's "inputs" and "outputs" as `kiln inspect --json` does.
void extract_part(const std::filesystem::path& model, const std::filesystem::path& output,
                  const CompileOptions& options, const std::function<Json()>& describe, bool json);

}  // namespace kiln::cli
