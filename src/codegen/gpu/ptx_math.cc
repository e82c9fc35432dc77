#include "codegen/gpu/ptx_math.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>
#include <llvm/Linker/Linker.h>

#include <algorithm>
#include <string>
#include <vector>

#include "codegen/gpu/program.h"
#include "codegen/link/embedded.h"
#include "ir/diagnostic.h"

namespace kiln::gpu {
namespace {

/// In LLVM instructions, for all the copies of one function. An unrolled tile may call it a hundred times.
constexpr size_t kMostInlined = 4000;

struct Instruction {
  std::string_view function;
  llvm::Intrinsic::ID intrinsic;
};

constexpr Instruction kInstructions[] = {{"ceil", llvm::Intrinsic::ceil},
                                         {"fabs", llvm::Intrinsic::fabs},
                                         {"floor", llvm::Intrinsic::floor},
                                         {"rint", llvm::Intrinsic::rint},
                                         {"sqrt", llvm::Intrinsic::sqrt}};

void adopt(llvm::Function& function) {
  function.setLinkage(llvm::GlobalValue::InternalLinkage);
  function.removeFnAttr("target-features");
  function.removeFnAttr("frame-pointer");
  // OpenCL allows an approximate division here and there.
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    if (instruction.getOpcode() == llvm::Instruction::FDiv) instruction.copyFastMathFlags(llvm::FastMathFlags());
  }
  const size_t inlined = size_t{function.getNumUses()} * function.getInstructionCount();
  function.addFnAttr(inlined <= kMostInlined ? llvm::Attribute::AlwaysInline : llvm::Attribute::NoInline);
}

}  // namespace

llvm::Value* call_math(llvm::IRBuilder<>& ir, std::string_view name, llvm::ArrayRef<llvm::Value*> arguments) {
  if (std::ranges::count(kMathFunctions, name) == 0 || arguments.empty())
    throw InternalError(fmt::format("PTX has no function {}", name));
  for (const Instruction& instruction : kInstructions) {
    if (instruction.function == name) return ir.CreateUnaryIntrinsic(instruction.intrinsic, arguments[0]);
  }
  llvm::Type* type = arguments[0]->getType();
  const std::vector<llvm::Type*> parameters(arguments.size(), type);
  const std::string mangled =
      fmt::format("_Z{}{}{}", name.size(), name, std::string(arguments.size(), type->isFloatTy() ? 'f' : 'd'));
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  return ir.CreateCall(module.getOrInsertFunction(mangled, llvm::FunctionType::get(type, parameters, false)),
                       arguments);
}

void link_math(llvm::Module& module) {
  const auto is_missing = [](const llvm::Function& function) {
    return function.isDeclaration() && !function.isIntrinsic();
  };
  if (llvm::none_of(module, is_missing)) return;

  auto library = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(ptx_math_bitcode(), "libclc"), module.getContext());
  if (!library) throw InternalError("cannot read libclc's bitcode: " + llvm::toString(library.takeError()));
  (*library)->setTargetTriple(module.getTargetTriple());
  (*library)->setDataLayout(module.getDataLayout());
  const bool failed = llvm::Linker::linkModules(module, std::move(*library), llvm::Linker::LinkOnlyNeeded);
  ensure(!failed && llvm::none_of(module, is_missing), "libclc lacks a function that a kernel calls");

  for (llvm::GlobalVariable& table : module.globals()) table.setLinkage(llvm::GlobalValue::InternalLinkage);
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel) adopt(function);
  }
}

}  // namespace kiln::gpu
