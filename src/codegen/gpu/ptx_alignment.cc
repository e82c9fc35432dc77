#include "codegen/gpu/ptx_alignment.h"

#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>

#include <algorithm>

namespace kiln::gpu {

llvm::PreservedAnalyses InferDeepAlignment::run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  constexpr uint32_t kLog2OfWidest = 4;
  llvm::ScalarEvolution& evolution = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    llvm::Value* address = llvm::getLoadStorePointerOperand(&instruction);
    if (address == nullptr) continue;
    const llvm::Align known(1 << std::min(evolution.getMinTrailingZeros(evolution.getSCEV(address)), kLog2OfWidest));
    llvm::setLoadStoreAlignment(&instruction, std::max(known, llvm::getLoadStoreAlignment(&instruction)));
  }
  return llvm::PreservedAnalyses::all();
}

}  // namespace kiln::gpu
