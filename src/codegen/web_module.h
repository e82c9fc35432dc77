#pragma once
// What JavaScript needs beside a .wasm file.

#include <filesystem>
#include <string>

#include "codegen/library.h"

namespace kiln {

/// The ES module that loads and runs the library.
std::string web_module_text(const std::filesystem::path& library);

/// That module's declarations for TypeScript, with the types of this model's inputs and outputs.
std::string web_types_text(const LibrarySpec& spec);

}  // namespace kiln
