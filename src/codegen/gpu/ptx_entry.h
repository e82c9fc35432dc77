#pragma once

#include <llvm/IR/Module.h>

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// Adds one of the program's entries to a module for NVPTX, as it stands. Math functions are only declared.
void add_ptx_entry(llvm::Module& module, const Program& program, const Entry& entry);

}  // namespace kiln::gpu
