#include "codegen/armv7/wide_interleaves.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsARM.h>

namespace kiln {

void expand_wide_interleaves(llvm::Function& function) {
  using namespace llvm::Intrinsic;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (store == nullptr || !llvm::is_contained({arm_neon_vst2, arm_neon_vst3, arm_neon_vst4}, store->getIntrinsicID()))
      continue;
    // Between the address and the alignment.
    const llvm::SmallVector<llvm::Value*> vectors(llvm::drop_end(llvm::drop_begin(store->args())));
    const auto* type = llvm::cast<llvm::FixedVectorType>(vectors[0]->getType());
    if (type->getScalarSizeInBits() != 64) continue;
    llvm::IRBuilder<> ir(store);
    llvm::Value* interleaved = ir.CreateShuffleVector(
        llvm::concatenateVectors(ir, vectors), llvm::createInterleaveMask(type->getNumElements(), vectors.size()));
    ir.CreateAlignedStore(interleaved, store->getArgOperand(0), llvm::Align(sizeof(int64_t)));
    store->eraseFromParent();
  }
}

}  // namespace kiln
