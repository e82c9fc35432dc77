#pragma once

#include <string>

namespace kiln {

/// Bytes that differ between any two builds of the compiler, or of the Halide and LLVM that this process has loaded:
/// the hashes that their linkers left in them. Empty if one has none.
const std::string& compiler_build_id();

}  // namespace kiln
