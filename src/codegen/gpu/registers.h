#pragma once

#include <vector>

#include "codegen/gpu/program.h"
#include "schedule/trace.h"

namespace kiln::gpu {

/// Replaces an array of the block with a small one in each thread, after distribute_loops. Throws an Error unless every
/// element belongs to one thread, which finds it at a constant place.
void keep_in_registers(Entry& entry, const Array& array, const std::vector<Step>& steps);

}  // namespace kiln::gpu
