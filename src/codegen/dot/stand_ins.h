#pragma once
// Halide selects vpmaddwd, AVX-512's vpdpbusd and ARM's sdot by itself, but not AVX-VNNI's vpdpbusd or ARM's smmla. For
// those it is made to select an instruction of the same operands, which our LLVM step then replaces (instructions.h).

#include <Halide.h>

#include "target/target.h"

namespace kiln {

/// Rewrites the dot products of a lowered kernel that need a stand-in, and says whether there were any. Others are left
/// as they are, so any schedule gives the same result.
bool use_stand_ins(Halide::Internal::Stmt& lowered, const Target& target);

}  // namespace kiln
