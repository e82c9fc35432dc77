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
#include "support/diagnostic.h"

namespace kiln::gpu {
namespace {

/// The most LLVM instructions for all inlined copies of one function. An unrolled tile may call it a hundred times.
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

/// libclc's double versions of these give 0 for -0.
constexpr std::string_view kLoseSignOfZero[] = {"asin", "atan", "erf", "expm1", "sin", "tan"};

/// libclc works out every case before it selects one, so NaN or a huge argument can give any index into a table.
void stay_inside_table(llvm::GetElementPtrInst& address) {
  const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(address.getPointerOperand());
  if (table == nullptr) return;
  const auto* type = llvm::cast<llvm::ArrayType>(table->getValueType());
  llvm::Use& index = address.getOperandUse(address.getNumOperands() - 1);
  ensure(address.getResultElementType() == type->getElementType(), "libclc reads a table as another type");
  llvm::IRBuilder<> ir(&address);
  llvm::Value* last = llvm::ConstantInt::get(index->getType(), type->getNumElements() - 1);
  index.set(ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, ir.CreateFreeze(index), last));
}

void adopt(llvm::Function& function) {
  function.setLinkage(llvm::GlobalValue::InternalLinkage);
  function.removeFnAttr("target-features");
  function.removeFnAttr("frame-pointer");
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    if (auto* address = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction)) stay_inside_table(*address);
    // OpenCL allows an approximate division here and there.
    if (instruction.getOpcode() == llvm::Instruction::FDiv) instruction.copyFastMathFlags(llvm::FastMathFlags());
  }
  const size_t inlined = size_t{function.getNumUses()} * function.getInstructionCount();
  function.addFnAttr(inlined <= kMostInlined ? llvm::Attribute::AlwaysInline : llvm::Attribute::NoInline);
}

llvm::Value* call_libclc(llvm::IRBuilder<>& ir, std::string_view name, llvm::ArrayRef<llvm::Value*> arguments) {
  llvm::Type* type = arguments[0]->getType();
  const std::vector<llvm::Type*> parameters(arguments.size(), type);
  const std::string mangled =
      fmt::format("_Z{}{}{}", name.size(), name, std::string(arguments.size(), type->isFloatTy() ? 'f' : 'd'));
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  return ir.CreateCall(module.getOrInsertFunction(mangled, llvm::FunctionType::get(type, parameters, false)),
                       arguments);
}

/// libclc's is wrong for subnormal floats. A remainder is exact, so the double one serves.
llvm::Value* float_remainder(llvm::IRBuilder<>& ir, llvm::Value* x, llvm::Value* y) {
  llvm::Value* wide[] = {ir.CreateFPExt(x, ir.getDoubleTy()), ir.CreateFPExt(y, ir.getDoubleTy())};
  return ir.CreateFPTrunc(call_libclc(ir, "fmod", wide), x->getType());
}

/// libclc's can give infinity for 0 if the exponent is vast. From 2^63 on, all exponents give the same power.
llvm::Value* double_power(llvm::IRBuilder<>& ir, llvm::Value* x, llvm::Value* y) {
  llvm::Value* limit = llvm::ConstantFP::get(y->getType(), 0x1p63);
  llvm::Value* is_vast = ir.CreateFCmpOGT(ir.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, y), limit);
  return call_libclc(ir, "pow", {x, ir.CreateSelect(is_vast, ir.CreateCopySign(limit, y), y)});
}

}  // namespace

llvm::Value* call_math(llvm::IRBuilder<>& ir, std::string_view name, llvm::ArrayRef<llvm::Value*> arguments) {
  if (std::ranges::count(kMathFunctions, name) == 0 || arguments.size() != (name == "pow" || name == "fmod" ? 2 : 1))
    throw InternalError(fmt::format("PTX has no function {} of {} arguments", name, arguments.size()));
  llvm::Value* x = arguments[0];
  for (const Instruction& instruction : kInstructions) {
    if (instruction.function == name) return ir.CreateUnaryIntrinsic(instruction.intrinsic, x);
  }
  const bool is_double = x->getType()->isDoubleTy();
  if (name == "fmod" && !is_double) return float_remainder(ir, x, arguments[1]);
  if (name == "pow" && is_double) return double_power(ir, x, arguments[1]);
  llvm::Value* result = call_libclc(ir, name, arguments);
  if (!is_double || std::ranges::count(kLoseSignOfZero, name) == 0) return result;
  return ir.CreateSelect(ir.CreateFCmpOEQ(x, llvm::ConstantFP::getZero(x->getType())), x, result);
}

void link_math(llvm::Module& module) {
  const auto is_missing = [](const llvm::Function& function) {
    return function.isDeclaration() && !function.isIntrinsic();
  };
  if (llvm::none_of(module, is_missing)) return;

  auto library = llvm::getLazyBitcodeModule(llvm::MemoryBufferRef(embedded_files("ptx_math").front(), "libclc"),
                                            module.getContext());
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
