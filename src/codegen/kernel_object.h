#pragma once

#include <string>

#include "codegen/kernel.h"
#include "codegen/kernel_bitcode.h"

namespace kiln {

/// Gives Halide's function the entry point that KernelObject describes, and makes machine code of both.
/// With a `view` of kLlvm or kAssembly, the bytes are that text.
KernelObject assemble_kernel(const KernelBitcode& bitcode, const std::string& symbol, const Target& target,
                             std::optional<KernelView> view = {});

}  // namespace kiln
