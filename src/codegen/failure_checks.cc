#include "codegen/failure_checks.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include "codegen/accel/bodies.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

/// A hook fails by giving a null pointer, or a number other than 0.
void check(llvm::CallInst& call) {
  llvm::Function& caller = *call.getFunction();
  ensure(caller.getReturnType()->isIntegerTy(32), "a function of a kernel cannot report a failure");
  llvm::IRBuilder<> ir(call.getNextNode());
  llvm::Value* failed = call.getType()->isPointerTy() ? ir.CreateIsNull(&call) : ir.CreateIsNotNull(&call);
  llvm::Instruction* end =
      llvm::SplitBlockAndInsertIfThen(failed, ir.GetInsertPoint(), /*Unreachable=*/true,
                                      llvm::MDBuilder(call.getContext()).createUnlikelyBranchWeights());
  llvm::ReplaceInstWithInst(end, llvm::ReturnInst::Create(call.getContext(), ir.getInt32(1)));
  caller.removeRetAttr(llvm::Attribute::Range);
}

}  // namespace

void return_on_failure(llvm::Module& module) {
  for (const std::string_view name :
       {std::string_view("halide_malloc"), {"halide_do_par_for"}, {accel::kFaultFunction}}) {
    llvm::Function* hook = module.getFunction(name);
    if (hook == nullptr) continue;
    for (llvm::User* user : hook->users()) check(*llvm::cast<llvm::CallInst>(user));
  }
}

}  // namespace kiln
