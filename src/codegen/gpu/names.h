#pragma once

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// Renames every buffer, array and variable to an identifier of its own, which is no keyword and is the same in every
/// process.
void give_plain_names(Program& program);

}  // namespace kiln::gpu
