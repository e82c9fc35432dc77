#pragma once
// The folder in which `kiln check` leaves a small model that shows a fault.

#include <filesystem>

#include "entry/files.h"

namespace kiln::cli {

/// `given`, or else MODEL-reproducer with a number if that is taken. A folder is free if it is new, empty, or an
/// earlier reproducer that holds nothing else and none of `inputs`. Throws an Error if `given` is not.
std::filesystem::path choose_reproducer(const std::filesystem::path& given, const std::filesystem::path& model,
                                        const Paths& inputs);

/// Whether the user may write to the folder, or make it.
bool may_write_to(const std::filesystem::path& folder);

/// Copies `draft` to the folder, and removes what else an earlier reproducer had there.
void publish_reproducer(const std::filesystem::path& draft, const std::filesystem::path& folder, const Paths& inputs);

}  // namespace kiln::cli
