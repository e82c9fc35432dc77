#pragma once

namespace llvm {
class Function;
}

namespace kiln {

/// Makes a shuffle and a plain store of each vst2, vst3 and vst4 of 64-bit elements. Halide writes those for armv7 too,
/// which has no such instruction, and LLVM crashes on them.
void expand_wide_interleaves(llvm::Function& function);

}  // namespace kiln
