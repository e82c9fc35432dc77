#pragma once

namespace llvm {
class Module;
}

namespace kiln {

/// Throws an Error unless a kernel's temporaries surely fit a thread's stack. WebAssembly has no guard pages, so a
/// worker that overflowed its stack would go on in the heap. No function is recursive, and the build limits the
/// runtime's frames.
void check_stack_fits(const llvm::Module& kernel);

}  // namespace kiln
