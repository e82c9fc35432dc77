#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace kiln {

/// Those of a file that is not a program. The umask takes its share.
inline constexpr auto kDataPermissions = static_cast<std::filesystem::perms>(0666);

inline std::filesystem::path header_path(std::filesystem::path library) { return library.replace_extension(".h"); }

/// Throws an Error unless a file can be written at `path` without replacing one of `inputs`.
void check_output_path(const std::filesystem::path& path, const std::vector<std::filesystem::path>& inputs);

/// Writes `parts` end to end. An earlier file is replaced only by a complete one.
void write_file(const std::filesystem::path& path, std::initializer_list<std::string_view> parts);

}  // namespace kiln
