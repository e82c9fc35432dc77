#pragma once
// Neighbouring loads or stores become one wide instruction only if the first is known to be aligned. LLVM's own
// inference looks six operations deep, which an index of several axes exceeds. This pass follows all of it.

#include <llvm/IR/PassManager.h>

namespace kiln::gpu {

struct InferDeepAlignment : llvm::PassInfoMixin<InferDeepAlignment> {
  llvm::PreservedAnalyses run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
};

}  // namespace kiln::gpu
