#pragma once

#include <optional>
#include <string>

#include "codegen/library.h"

namespace kiln {

/// The self-contained C header of a library. `arena` is for an object file, to which the caller gives its memory.
std::string header_text(const LibrarySpec& spec, const std::optional<MemoryNeed>& arena);

}  // namespace kiln
