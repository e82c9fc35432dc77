#include "codegen/kernel_object.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

#include <vector>

#include "codegen/accel/bodies.h"
#include "codegen/armv7/denormals.h"
#include "codegen/armv7/wide_interleaves.h"
#include "codegen/dot/instructions.h"
#include "codegen/failure_checks.h"
#include "codegen/interleave.h"
#include "codegen/lane_loads.h"
#include "codegen/machine.h"
#include "codegen/scalar_addresses.h"
#include "codegen/wasm/offsets.h"
#include "codegen/wasm/stack.h"
#include "topi/math.h"

namespace kiln {
namespace {

/// Halide has kept the arithmetic exact. The one liberty taken is that a multiply may fuse with an add, where
/// topi::rounded does not stand between them.
void allow_fused_multiply_add(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    const unsigned code = instruction.getOpcode();
    if (code == llvm::Instruction::FMul || code == llvm::Instruction::FAdd || code == llvm::Instruction::FSub) {
      instruction.setHasAllowContract(true);
    }
  }
}

/// Defines the -0.0 that topi::rounded adds. It is loaded from a variable, so that LLVM cannot remove the addition.
void define_negative_zero(llvm::Function& function) {
  llvm::Value* zero = nullptr;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call == nullptr || call->getCalledOperand()->getName() != topi::kNegativeZero) continue;
    if (zero == nullptr) {
      auto* variable = new llvm::GlobalVariable(*function.getParent(), call->getType(), /*isConstant=*/false,
                                                llvm::GlobalValue::PrivateLinkage,
                                                llvm::ConstantFP::getNegativeZero(call->getType()));
      zero = llvm::IRBuilder<>(&*function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca())
                 .CreateLoad(call->getType(), variable);
    }
    call->replaceAllUsesWith(zero);
    call->eraseFromParent();
  }
}

/// Halide's prefetches are non-temporal, but what a schedule asks for is needed later and many times.
void prefetch_to_second_level(llvm::Function& function) {
  constexpr int kLocalityOperand = 2;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (call == nullptr || call->getIntrinsicID() != llvm::Intrinsic::prefetch) continue;
    call->setArgOperand(kLocalityOperand, llvm::IRBuilder<>(call).getInt32(2));
  }
}

/// Only a row's last vector needs its mask, and without AVX-512 a masked store takes many times a plain one's cycles.
void store_full_vectors_unmasked(llvm::Function& function) {
  std::vector<llvm::IntrinsicInst*> stores;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    if (call != nullptr && call->getIntrinsicID() == llvm::Intrinsic::masked_store) stores.push_back(call);
  }
  for (llvm::IntrinsicInst* store : stores) {
    llvm::IRBuilder<> ir(store);
    llvm::Value* mask = store->getArgOperand(store->arg_size() - 1);
    llvm::Value* bits = ir.CreateBitCast(mask, ir.getIntNTy(mask->getType()->getPrimitiveSizeInBits().getFixedValue()));
    llvm::Instruction* full = nullptr;
    llvm::Instruction* partial = nullptr;
    llvm::SplitBlockAndInsertIfThenElse(ir.CreateIsNull(ir.CreateNot(bits)), store->getIterator(), &full, &partial);
    ir.SetInsertPoint(full);
    ir.CreateAlignedStore(store->getArgOperand(0), store->getArgOperand(1), llvm::Align(1));
    store->moveBefore(partial->getIterator());
  }
}

void retarget(llvm::Function& function, const Target& target, llvm::StringRef cpu) {
  function.removeFnAttr("target-features");
  function.removeFnAttr("reciprocal-estimates");
  // Windows walks a stack by these tables alone, for debuggers, profilers and crash handlers.
  if (target.platform().system == System::kWindows) function.setUWTableKind(llvm::UWTableKind::Default);
  function.addFnAttr("target-cpu", cpu);
  function.addFnAttr("tune-cpu", target.cpu.empty() ? cpu : llvm::StringRef(target.cpu));
  function.addFnAttr("min-legal-vector-width", std::to_string(8 * target.vector_bytes()));
  function.addFnAttr("prefer-vector-width", std::to_string(8 * target.vector_bytes()));
}

llvm::Function* add_entry_point(llvm::Module& module, const KernelBitcode& bitcode, const std::string& symbol) {
  llvm::IRBuilder<> ir(module.getContext());
  llvm::Type* pointer = ir.getPtrTy();
  auto* entry = llvm::Function::Create(llvm::FunctionType::get(ir.getInt32Ty(), {pointer, pointer, pointer}, false),
                                       llvm::Function::ExternalLinkage, symbol, module);
  entry->setVisibility(llvm::GlobalValue::HiddenVisibility);
  ir.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", entry));

  const auto load = [&](int argument, int index) {
    return ir.CreateLoad(ir.getInt64Ty(), ir.CreateConstGEP1_32(ir.getInt64Ty(), entry->getArg(argument), index));
  };
  // Shapes are compiled in, but a read of one may survive unused, so it must not fault.
  auto* shape_type = llvm::ArrayType::get(ir.getInt8Ty(), sizeof(halide_dimension_t) * kMaxRank);
  auto* no_shape = llvm::cast<llvm::GlobalVariable>(module.getOrInsertGlobal("no_shape", shape_type));
  no_shape->setInitializer(llvm::Constant::getNullValue(shape_type));
  no_shape->setLinkage(llvm::GlobalValue::PrivateLinkage);
  no_shape->setConstant(true);
  no_shape->setAlignment(llvm::Align(8));
  const auto buffer = [&](int index) {
    // The target's halide_buffer_t, which has narrower pointers than ours on a 32-bit one.
    auto* type = llvm::StructType::get(ir.getInt64Ty(), pointer, pointer, ir.getInt64Ty(), ir.getInt32Ty(),
                                       ir.getInt32Ty(), pointer, pointer);
    constexpr unsigned kHost = 2, kDim = 6;
    llvm::AllocaInst* record = ir.CreateAlloca(type);
    ir.CreateMemSet(record, ir.getInt8(0), module.getDataLayout().getTypeAllocSize(type), llvm::Align(8));
    ir.CreateStore(ir.CreateIntToPtr(load(1, index), pointer), ir.CreateStructGEP(type, record, kHost));
    ir.CreateStore(no_shape, ir.CreateStructGEP(type, record, kDim));
    return record;
  };

  std::vector<llvm::Value*> arguments{entry->getArg(0)};
  for (int i = 0; i < bitcode.inputs; ++i) arguments.push_back(buffer(i));
  for (int i = 0; i < bitcode.scalars; ++i) arguments.push_back(load(2, i));
  for (int i = 0; i < bitcode.outputs; ++i) arguments.push_back(buffer(bitcode.inputs + i));
  llvm::Function* pipeline = module.getFunction(bitcode.name);
  ensure(pipeline != nullptr && pipeline->arg_size() == arguments.size(), "Halide's function has other arguments");
  ir.CreateRet(ir.CreateCall(pipeline, arguments));
  return entry;
}

}  // namespace

KernelObject assemble_kernel(const KernelBitcode& bitcode, const std::string& symbol, const Target& target,
                             std::optional<KernelView> view) {
  llvm::LLVMContext context;
  auto parsed = llvm::parseBitcodeFile(llvm::MemoryBufferRef(bitcode.bytes, symbol), context);
  if (!parsed) throw InternalError("cannot read Halide's bitcode: " + llvm::toString(parsed.takeError()));
  llvm::Module& module = **parsed;
  const auto machine = make_machine(target, llvm::CodeGenOptLevel::Default);
  set_machine(module, *machine);

  const llvm::Function* entry = add_entry_point(module, bitcode, symbol);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    if (&function != entry) {
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
      function.setComdat(nullptr);
    }
    retarget(function, target, machine->getTargetCPU());
    if (target.isa == &kArmV7) keep_denormals(function, bitcode.sums_flush);
    allow_fused_multiply_add(function);
    define_negative_zero(function);
    prefetch_to_second_level(function);
    keep_addresses_scalar(function);
    interleave_stored_chains(function);
    if (bitcode.has_stand_ins) replace_stand_ins(function);
    add_products_in_order(function);
    if (target.isa == &kArmV7) expand_wide_interleaves(function);
    const bool has_lane_tiles = target.is_arm() && load_broadcasts_together(function);
    // A lane can come only from 8 of armv7's registers. LLVM's usual scheduler there spills 14 times in a 4 x 8 tile,
    // and this one not at all, though it does in depthwise layers.
    if (has_lane_tiles && target.isa == &kArmV7) function.addFnAttr("target-features", "+neon,+use-misched");
    if (target.isa != &kX86V4) store_full_vectors_unmasked(function);
    if (target.isa == &kWasm32) share_addresses(function);
  }
  if (target.isa == &kWasm32) check_stack_fits(module);
  accel::link_bodies(module, target);  // Last, so that their arithmetic stays as it was written.
  return_on_failure(module);

  if (view == KernelView::kAssembly) return {.bytes = emit_assembly(*machine, module)};
  if (view == KernelView::kLlvm) {
    KernelObject text;
    llvm::raw_string_ostream(text.bytes) << module;
    return text;
  }
  return {.bytes = emit_object(*machine, module),
          .shared_scratch = bitcode.shared_scratch,
          .task_scratch = bitcode.task_scratch};
}

}  // namespace kiln
