#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "target/target.h"

namespace kiln {

enum class LibraryKind : uint8_t { kShared, kArchive, kObject };

/// By its suffix.
LibraryKind kind_of(const std::filesystem::path& library);

/// What such a library is linked with, in order. An Error if this build was made without that.
std::vector<std::string_view> system_files(LibraryKind kind, const Target& target);

/// Refuses a name whose suffix promises a library of another system, or of a kind that the target has none of.
void check_suffix_suits(const std::filesystem::path& library, const Target& target);

}  // namespace kiln
