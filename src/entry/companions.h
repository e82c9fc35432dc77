#pragma once
// The files that are written beside a library, such as its header.

#include <filesystem>
#include <string>
#include <vector>

#include "codegen/library.h"
#include "entry/files.h"
#include "kiln/compile.h"

namespace kiln {

struct BuiltLibrary {
  const LibrarySpec& spec;
  /// Where it will be, once its companions are complete.
  const std::filesystem::path& path;
  const MemoryNeed& memory;
};

struct Companion {
  Destination destination;
  /// Without the kind's seal.
  std::string (*content)(const BuiltLibrary& library);
};

/// Those of a library at this path, for the options' targets.
std::vector<Companion> library_companions(const std::filesystem::path& library, const CompileOptions& options);

}  // namespace kiln
