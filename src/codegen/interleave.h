#pragma once

namespace llvm {
class Function;
}

namespace kiln {

/// Interleaves the computations of neighbouring vector stores, a few at a time.
///
/// An unrolled epilogue is a run of long dependent chains, one for each store. A CPU looks ahead far enough to overlap
/// only two or three of a sigmoid's length, so written one after the other they run at a third of its throughput.
void interleave_stored_chains(llvm::Function& function);

}  // namespace kiln
