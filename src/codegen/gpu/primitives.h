#pragma once

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// Simplifies each entry's body for the last time, and then spells it in only what program.h allows.
void reduce_to_primitives(Program& program);

}  // namespace kiln::gpu
