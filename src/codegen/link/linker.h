#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "target/target.h"

namespace kiln {

/// Links the object files and the runtime into the image of a shared library that exports the ABI under `prefix`.
/// Needs nothing of this machine but a `folder` to write in, which it leaves as it was.
/// Calls from several threads take turns.
std::string link_library(const std::vector<std::string_view>& objects, const Target& target, const std::string& prefix,
                         const std::filesystem::path& folder);

/// As link_library, but into one relocatable object, for a static library.
std::string link_object(const std::vector<std::string_view>& objects, const Target& target, const std::string& prefix,
                        const std::filesystem::path& folder);

/// The parts of a library's file around its weights.
struct LibraryParts {
  /// Starts the file, and the weights follow it.
  std::string head;
  std::string tail;
  int64_t tail_offset = 0;
};

/// Makes the placeholder weight section of a linked image `size` bytes long. This way the linker never holds the
/// weights in memory. Their file offset equals their address, so that the system can map them with huge pages.
LibraryParts make_room_for_weights(const std::string& image, int64_t size);

}  // namespace kiln
