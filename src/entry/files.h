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

struct Destination {
  std::filesystem::path path;
  FileKind kind;
};

/// Whether the file there is an earlier one of its kind, with no sign of having been edited.
bool may_replace(const Destination& destination);

/// Copies a file to a free name that ends in .old, .old2 or the like, and gives that name.
std::filesystem::path keep_copy(const std::filesystem::path& file);

/// Throws an Error unless each can be written, under a name that suits its format, and replaces neither one of
/// `inputs`, nor another of them, nor, if its kind has a mark, a file that may_replace denies.
void check_destinations(const std::vector<Destination>& destinations, const Paths& inputs);

/// Writes `parts`, and the kind's seal. An earlier file is replaced only by a complete one, and only if it still may
/// be.
void write_file(const Destination& destination, std::initializer_list<std::string_view> parts);

}  // namespace kiln
