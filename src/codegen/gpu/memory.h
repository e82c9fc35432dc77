#pragma once

#include <vector>

#include "codegen/gpu/program.h"
#include "schedule/trace.h"

namespace kiln::gpu {

/// Makes each allocation of the body an array of the block or of a thread. Gives those of the block that the steps want
/// spread over its threads' registers, which the entry does not list yet. One of unbounded size is an Error.
std::vector<Array> assign_memory(Entry& entry, const std::vector<Step>& steps);

/// Throws an Error if the entry's arrays are too large for a GPU.
void check_memory(const Entry& entry, const std::vector<Step>& steps);

/// Gives each thread the small allocations of constant size that a pass has added since `assign_memory`.
void make_allocations_local(Entry& entry);

}  // namespace kiln::gpu
