#pragma once

namespace llvm {
class Module;
}

namespace kiln {

/// Makes a kernel's functions give 1 as soon as one of the runtime's hooks has failed. Halide's own checks come only
/// together with those of every size and bound.
void return_on_failure(llvm::Module& module);

}  // namespace kiln
