#pragma once

#include <filesystem>

#include "cli/command.h"

namespace kiln::cli {

/// `kiln inspect --extract`: saves the part of a model between the inputs and outputs of `options` as ONNX.
void extract_part(const Command& command, const std::filesystem::path& model, const std::filesystem::path& output,
                  const CompileOptions& options, bool json);

}  // namespace kiln::cli
