// How the addresses in a function relate to one another, for rewrites that run outside a pass manager.
#pragma once

#include <llvm/Analysis/AssumptionCache.h>
#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>

namespace kiln {

/// LLVM's scalar evolution, with the analyses that must outlive it.
class AddressAnalysis {
 public:
  explicit AddressAnalysis(llvm::Function& function)
      : known_functions_(function.getParent()->getTargetTriple()),
        library_(known_functions_),
        assumptions_(function),
        dominators_(function),
        loops_(dominators_),
        evolution_(function, library_, assumptions_, dominators_, loops_) {}

  llvm::ScalarEvolution& evolution() { return evolution_; }

 private:
  llvm::TargetLibraryInfoImpl known_functions_;
  llvm::TargetLibraryInfo library_;
  llvm::AssumptionCache assumptions_;
  llvm::DominatorTree dominators_;
  llvm::LoopInfo loops_;
  llvm::ScalarEvolution evolution_;
};

}  // namespace kiln
