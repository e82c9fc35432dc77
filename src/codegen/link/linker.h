#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Links the object files and the runtime into the image of a shared library that exports the ABI under `prefix`.
/// Needs nothing of this machine but a `folder` to write in, which it leaves as it was.
/// Calls from several threads take turns.
std::string link_library(const std::vector<std::string_view>& objects, const std::string& prefix,
                         const std::filesystem::path& folder);

/// Makes the placeholder weight section of a linked image `size` bytes long, and moves it past the end of the image.
/// Gives the file offset at which the weights then belong. This way the linker never holds them in memory.
int64_t enlarge_weight_section(std::string& image, int64_t size);

}  // namespace kiln
