#pragma once
// For the subcommands that take either an ONNX file or a compiled library.

#include <filesystem>
#include <string>

#include "codegen/library.h"
#include "entry/compilation.h"
#include "kiln/compile.h"
#include "remote/host.h"

namespace kiln::cli {

/// Goes by the file's first bytes. Throws Error if it is a library and `compiler_flag`, which would have no effect on
/// one, is not empty.
bool is_library(const std::filesystem::path& path, const std::string& compiler_flag);

/// compile_approved, with a progress bar.
void compile_with_progress(const std::filesystem::path& model, const std::filesystem::path& output,
                           CompileOptions options, const Approval& approve = {});

/// Writes the library with a progress bar. It gives no warnings, since a report on the kernels gives the same.
void build_with_progress(LibrarySpec spec, const std::filesystem::path& output);

/// Loads a library on `host`, or an ONNX file once it is compiled for that machine.
Model open_model(const std::filesystem::path& path, CompileOptions options, const std::string& compiler_flag,
                 remote::Host& host);

}  // namespace kiln::cli
