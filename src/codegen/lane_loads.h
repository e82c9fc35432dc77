#pragma once

namespace llvm {
class Function;
}

namespace kiln {

/// Where adjacent floats are each loaded to be broadcast, loads four (or two) at once and broadcasts their lanes. NEON
/// multiplies by a lane of a register at no extra cost, so one load then feeds four steps or rows of a register tile.
/// Gives whether there were any.
bool load_broadcasts_together(llvm::Function& function);

}  // namespace kiln
