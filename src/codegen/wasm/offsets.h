#pragma once

namespace llvm {
class Function;
}

namespace kiln {

/// Has the accesses of a block that lie a constant distance apart share one address, each with an offset of its own.
///
/// WebAssembly adds an instruction's offset without wrapping, so LLVM uses it only for a sum that cannot wrap, and its
/// loop optimiser forgets which those are. Every load of a register tile would then compute its address.
void share_addresses(llvm::Function& function);

}  // namespace kiln
