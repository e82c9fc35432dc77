#pragma once

#include <vector>

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// Hides the latency of main memory in loops that start by filling shared memory. Each trip's loads are made in the
/// trip before, into registers, and arrive while that one computes:
///
///   for step                         ahead = input[0]
///     tile = f(input[step])          for step
///     barrier                 =>       tile = f(ahead)
///                                      if there is a next step: ahead = input[step + 1]
///     use tile                         barrier
///                                      use tile
///
/// The entry's loops must have been distributed.
void overlap_loads(Entry& entry, const std::vector<Buffer>& buffers);

}  // namespace kiln::gpu
