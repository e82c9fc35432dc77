#pragma once

#include <string>

#include "codegen/library.h"

namespace kiln {

/// The self-contained C header of a library that is compiled from `module`. `prefix` must be a C identifier.
std::string header_text(const LibrarySpec& spec);

}  // namespace kiln
