#include "codegen/dot/instructions.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/Transforms/Utils/Local.h>

#include <algorithm>
#include <functional>
#include <vector>

namespace kiln {
namespace {

using Calls = std::vector<llvm::IntrinsicInst*>;
using Kinds = std::initializer_list<llvm::Intrinsic::ID>;

llvm::IntrinsicInst* as_one_of(llvm::Value* value, Kinds kinds) {
  auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(value);
  return call != nullptr && std::ranges::count(kinds, call->getIntrinsicID()) > 0 ? call : nullptr;
}

/// The calls whose results, side by side, are the bits of `value`; empty if it is anything else.
Calls registers_of(llvm::Value* value, Kinds kinds) {
  if (auto* cast = llvm::dyn_cast<llvm::BitCastInst>(value)) return registers_of(cast->getOperand(0), kinds);
  if (llvm::IntrinsicInst* call = as_one_of(value, kinds)) return {call};
  auto* joined = llvm::dyn_cast<llvm::ShuffleVectorInst>(value);
  if (joined == nullptr || !joined->isConcat()) return {};
  Calls calls = registers_of(joined->getOperand(0), kinds);
  const Calls second = registers_of(joined->getOperand(1), kinds);
  if (calls.size() != second.size()) return {};
  calls.insert(calls.end(), second.begin(), second.end());
  return calls;
}

/// Gives one register's new sums, from its old ones and the call whose result was to be added.
using Accumulate = std::function<llvm::Value*(llvm::IRBuilder<>&, llvm::Value* so_far, llvm::IntrinsicInst*)>;

/// Replaces each int32 addition of the results of such calls, a register at a time.
void replace_additions(llvm::Function& function, Kinds kinds, const Accumulate& accumulate) {
  llvm::SmallVector<llvm::WeakTrackingVH> replaced;
  for (llvm::Instruction& add : llvm::instructions(function)) {
    auto* type = llvm::dyn_cast<llvm::FixedVectorType>(add.getType());
    if (add.getOpcode() != llvm::Instruction::Add || type == nullptr || type->getScalarSizeInBits() != 32) continue;
    for (const unsigned side : {0, 1}) {
      const Calls calls = registers_of(add.getOperand(side), kinds);
      if (calls.empty()) continue;
      llvm::IRBuilder<> ir(&add);
      const unsigned lanes = type->getNumElements() / calls.size();
      std::vector<llvm::Value*> sums;
      for (llvm::IntrinsicInst* call : calls) {
        const auto own = llvm::createSequentialMask(sums.size() * lanes, lanes, 0);
        sums.push_back(accumulate(ir, ir.CreateShuffleVector(add.getOperand(1 - side), own), call));
      }
      add.replaceAllUsesWith(sums.size() == 1 ? sums[0] : llvm::concatenateVectors(ir, sums));
      replaced.emplace_back(&add);
      break;
    }
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(replaced);
}

llvm::Value* vpdpbusd(llvm::IRBuilder<>& ir, llvm::Value* so_far, llvm::IntrinsicInst* stand_in) {
  return ir.CreateIntrinsic(llvm::Intrinsic::x86_avx512_vpdpbusd_256, {},
                            {so_far, stand_in->getArgOperand(0), stand_in->getArgOperand(1)});
}

}  // namespace

void replace_stand_ins(llvm::Function& function) {
  replace_additions(function, {llvm::Intrinsic::x86_avx2_pmadd_ub_sw}, vpdpbusd);
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    llvm::IntrinsicInst* call =
        as_one_of(&instruction, {llvm::Intrinsic::x86_avx2_pmadd_ub_sw, llvm::Intrinsic::aarch64_neon_udot});
    if (call == nullptr) continue;
    llvm::IRBuilder<> ir(call);
    llvm::Value* real = nullptr;
    if (call->getIntrinsicID() == llvm::Intrinsic::aarch64_neon_udot) {
      const std::vector<llvm::Value*> operands(call->arg_begin(), call->arg_end());
      real =
          ir.CreateIntrinsic(llvm::Intrinsic::aarch64_neon_smmla, {call->getType(), operands[1]->getType()}, operands);
    } else {
      // A call whose result was not added to anything is the first step of a sum, so it starts from zeros.
      llvm::Value* zeros = llvm::Constant::getNullValue(llvm::FixedVectorType::get(ir.getInt32Ty(), 8));
      real = ir.CreateBitCast(vpdpbusd(ir, zeros, call), call->getType());
    }
    call->replaceAllUsesWith(real);
    call->eraseFromParent();
  }
}

void add_products_in_order(llvm::Function& function) {
  const auto add_opaquely = [](llvm::IRBuilder<>& ir, llvm::Value* so_far, llvm::IntrinsicInst* products) {
    llvm::Type* type = so_far->getType();
    auto* nothing = llvm::InlineAsm::get(llvm::FunctionType::get(type, {type}, false), "", "=v,0", false);
    llvm::CallInst* same = ir.CreateCall(nothing, {ir.CreateAdd(so_far, products)});
    same->setDoesNotAccessMemory();
    return same;
  };
  replace_additions(function,
                    {llvm::Intrinsic::x86_sse2_pmadd_wd, llvm::Intrinsic::x86_avx2_pmadd_wd,
                     llvm::Intrinsic::x86_avx512_pmaddw_d_512},
                    add_opaquely);
}

}  // namespace kiln
