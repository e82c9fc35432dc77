#pragma once
// A file that users may edit ends in a hash of its content, so that only an untouched one is replaced.

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <string>
#include <string_view>

#include "entry/file_kinds.h"

namespace kiln {

/// What follows `parts` in a file of this kind. Empty for a kind that has no seal.
std::string seal_for(FileKind kind, std::initializer_list<std::string_view> parts);

/// kAbsent also for the files of version 0.1, which sealed none.
enum class Seal : uint8_t { kAbsent, kIntact, kBroken };

Seal find_seal(const std::filesystem::path& path, FileKind kind);

}  // namespace kiln
