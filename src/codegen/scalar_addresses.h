#pragma once

namespace llvm {
class Function;
}

namespace kiln {

/// Undoes the vectorization of address arithmetic, which Halide's optimiser applies to the rows of a register tile.
///
/// Moving each address out of a vector register in the inner loop halves a matrix product's speed, while scalar
/// addresses become pointers that only advance.
void keep_addresses_scalar(llvm::Function& function);

}  // namespace kiln
