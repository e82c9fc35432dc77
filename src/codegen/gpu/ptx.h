#pragma once

#include <string>

#include "codegen/gpu/program.h"

namespace kiln::gpu {

/// A module with the program's entries and all that they call, for GPUs of compute capability `sm` or later. Any thread
/// may ask for one.
std::string write_ptx(const Program& program, int sm);

/// The optimised LLVM IR from which that is made.
std::string write_ptx_llvm(const Program& program, int sm);

}  // namespace kiln::gpu
