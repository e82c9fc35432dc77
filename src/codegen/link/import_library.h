#pragma once

#include <filesystem>
#include <string>

#include "target/target.h"

namespace kiln {

/// What a program is linked with to call the DLL at this path, in the form that Microsoft's linker writes and that
/// MinGW's reads too.
std::string import_library(const std::filesystem::path& dll, const Target& target, const std::string& prefix);

}  // namespace kiln
