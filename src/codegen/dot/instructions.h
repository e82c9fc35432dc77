#pragma once

namespace llvm {
class Function;
}

namespace kiln {

/// Puts vpdpbusd and smmla in the places of the instructions that stood in for them (see stand_ins.h).
void replace_stand_ins(llvm::Function& function);

/// Has each result of vpmaddwd added to its sum at once. LLVM would add those of several steps to each other first, to
/// shorten a chain that is no limit here, and spill the register tile to hold them.
void add_products_in_order(llvm::Function& function);

}  // namespace kiln
