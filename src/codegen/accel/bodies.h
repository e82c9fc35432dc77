#pragma once

#include <string>

#include "target/target.h"

namespace llvm {
class Module;
}

namespace kiln::accel {

/// What a lowered kernel calls for the intrinsic, or for "begin" or "end". It takes the user context, the state, and
/// for each operand an int32 address on chip, or a pointer with an int64 offset and an int64 row stride, in bytes.
inline constexpr std::string_view kCallPrefix = "kiln_intrinsic_";
/// The runtime's function that fails a run. It takes the user context and a message.
inline constexpr const char* kFaultFunction = "kiln_accelerator_fault";

/// Replaces those calls with the LLVM bodies of the target's accelerator. Throws Error if a body is missing or
/// malformed.
void link_bodies(llvm::Module& module, const Target& target);

}  // namespace kiln::accel
