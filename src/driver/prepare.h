#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "codegen/library.h"
#include "kiln/compile.h"

namespace kiln {

/// Everything up to code generation: build_library makes of the result what compile_file would.
LibrarySpec prepare_library(const std::filesystem::path& model, const CompileOptions& options);

/// As compile_file, for a model that is in the IR already.
void compile_module(Module module, const std::filesystem::path& output, const CompileOptions& options);

/// `options.warn`, or its default.
std::function<void(const std::string&)> warner_of(const CompileOptions& options);

}  // namespace kiln
