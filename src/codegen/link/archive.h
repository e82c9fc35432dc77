#pragma once
// A model as a static library.

#include <cstdint>
#include <map>
#include <string>

#include "codegen/link/linker.h"

namespace kiln {

/// Gives the symbols in `exports` their new names and makes all others local, so that a program can link several
/// models, each with a runtime of its own.
std::string keep_only_exports(const std::string& object, const std::map<std::string, std::string>& exports);

/// An archive of that one object, with its placeholder weight section made `size` bytes long and moved to the end.
LibraryParts archive_with_room_for_weights(std::string object, int64_t size);

}  // namespace kiln
