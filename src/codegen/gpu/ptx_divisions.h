#pragma once
// LLVM moves the division of a small index, and the arithmetic around it, to 8 or 16 bits. A GPU has only 32-bit
// registers, so each such step needs masking. This pass gets there first, with a product that stays in 32 bits:
//
//   x / 56  =>  x * 2341 >> 17        where x is known to be at most 3135

#include <llvm/IR/PassManager.h>

namespace kiln::gpu {

struct MultiplyForSmallDivisions : llvm::PassInfoMixin<MultiplyForSmallDivisions> {
  llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
};

}  // namespace kiln::gpu
