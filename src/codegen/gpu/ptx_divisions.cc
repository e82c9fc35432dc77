#include "codegen/gpu/ptx_divisions.h"

#include <llvm/Analysis/LazyValueInfo.h>
#include <llvm/IR/ConstantRange.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

#include <cstdint>
#include <vector>

namespace kiln::gpu {
namespace {

constexpr uint64_t kMostSmall = UINT16_MAX;

struct Division {
  llvm::Instruction* instruction;
  uint64_t divisor, most_dividend;
};

llvm::Value* quotient(llvm::IRBuilder<>& ir, llvm::Value* dividend, const Division& division) {
  const auto factor = [&](int shift) { return llvm::divideCeil(uint64_t{1} << shift, division.divisor); };
  for (int shift = 1; shift < 32 && factor(shift) * division.most_dividend <= INT32_MAX; ++shift) {
    // The factor was rounded up. That must never add as much as 1 / divisor to the quotient.
    const uint64_t excess = factor(shift) * division.divisor - (uint64_t{1} << shift);
    if (excess * division.most_dividend >> shift != 0) continue;
    return ir.CreateLShr(ir.CreateMul(dividend, ir.getInt32(factor(shift)), "", true, true), shift);
  }
  // The excess and the dividend both fit 16 bits, so the high half of a wide product is always right.
  llvm::Value* wide = ir.CreateNUWMul(ir.CreateZExt(dividend, ir.getInt64Ty()), ir.getInt64(factor(32)));
  return ir.CreateTrunc(ir.CreateLShr(wide, 32), ir.getInt32Ty());
}

void replace(const Division& division) {
  llvm::IRBuilder<> ir(division.instruction);
  llvm::Value* dividend = division.instruction->getOperand(0);
  llvm::Value* result = quotient(ir, dividend, division);
  if (division.instruction->getOpcode() == llvm::Instruction::URem) {
    llvm::Value* whole = ir.CreateMul(result, ir.getInt32(division.divisor), "", true, true);
    result = ir.CreateSub(dividend, whole, "", true, true);
  }
  division.instruction->replaceAllUsesWith(result);
  division.instruction->eraseFromParent();
}

}  // namespace

llvm::PreservedAnalyses MultiplyForSmallDivisions::run(llvm::Function& function,
                                                       llvm::FunctionAnalysisManager& analyses) {
  // All ranges are found first, since that of a remainder is lost once it is a difference.
  llvm::LazyValueInfo& ranges = analyses.getResult<llvm::LazyValueAnalysis>(function);
  std::vector<Division> divisions;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    const unsigned code = instruction.getOpcode();
    if (code != llvm::Instruction::UDiv && code != llvm::Instruction::URem) continue;
    const auto* divisor = llvm::dyn_cast<llvm::ConstantInt>(instruction.getOperand(1));
    if (divisor == nullptr || divisor->getBitWidth() != 32 || divisor->isZero()) continue;
    const uint64_t most =
        ranges.getConstantRangeAtUse(instruction.getOperandUse(0), false).getUnsignedMax().getZExtValue();
    if (divisor->getZExtValue() <= most && most <= kMostSmall)
      divisions.push_back({&instruction, divisor->getZExtValue(), most});
  }
  for (const Division& division : divisions) replace(division);
  return divisions.empty() ? llvm::PreservedAnalyses::all() : llvm::PreservedAnalyses::none();
}

}  // namespace kiln::gpu
