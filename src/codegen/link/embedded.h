#pragma once
// Files that the build makes and puts inside the compiler.

#include <string_view>
#include <vector>

#include "target/target.h"

namespace kiln {

/// The static library of src/runtime.
std::string_view runtime_archive(const Target& target);
/// Shared libraries with the names and symbols of the system's, and no code: see src/codegen/stubs.
std::vector<std::string_view> stub_libraries(const Target& target);
/// The part of libclc that src/codegen/gpu/math_library.cmake takes.
std::string_view ptx_math_bitcode();

}  // namespace kiln
