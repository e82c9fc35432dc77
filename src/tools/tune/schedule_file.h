#pragma once

#include "codegen/library.h"

namespace kiln {

/// Has `spec` take its schedules from a file of traces, as `kiln schedule` prints them.
void use_schedule_file(LibrarySpec& spec, const std::filesystem::path& path);

}  // namespace kiln
