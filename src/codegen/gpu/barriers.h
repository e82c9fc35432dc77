#pragma once

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// Puts a barrier between any two parts of the body that touch one shared array, unless both only read it. The body
/// still has its thread loops. Barriers go outside them, where every thread of the block takes the same path.
void insert_barriers(Entry& entry);

bool is_barrier(const Halide::Internal::Stmt& code);

}  // namespace kiln::gpu
