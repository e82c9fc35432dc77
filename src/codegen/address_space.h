#pragma once

#include <cstdint>

#include "codegen/library.h"

namespace kiln {

/// Refuses a library whose weights, inputs of fixed shape and `memory_bytes` for a run are more than its platform
/// holds.
void check_fits(const LibrarySpec& spec, int64_t weight_bytes, int64_t memory_bytes);

}  // namespace kiln
