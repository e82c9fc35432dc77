#pragma once
// Every file that is written for the user is first checked here, so that nothing of theirs is lost.

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "entry/file_kinds.h"

namespace kiln {

using Paths = std::vector<std::filesystem::path>;

/// Those of a file that is not a program. The umask takes its share.
inline constexpr auto kDataPermissions = static_cast<std::filesystem::perms>(0666);

inline std::filesystem::path header_path(std::filesystem::path library) { return library.replace_extension(".h"); }

struct Destination {
  std::filesystem::path path;
  FileKind kind;
};

/// Throws an Error unless each can be written, under a name that suits its format, and replaces neither one of
/// `inputs`, nor another of them, nor, if its kind has a mark, a file without that mark.
void check_destinations(const std::vector<Destination>& destinations, const Paths& inputs);

/// Writes `parts` end to end. An earlier file is replaced only by a complete one, and only if it still may be.
void write_file(const Destination& destination, std::initializer_list<std::string_view> parts);

}  // namespace kiln
