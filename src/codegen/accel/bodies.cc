#include "codegen/accel/bodies.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

#include <set>

#include "target/accel/device.h"

namespace kiln::accel {
namespace {

/// Keeps a description's names apart from those of Halide and libc.
constexpr std::string_view kBodyPrefix = "kiln_body_";

std::string place_of(const Device& device) {
  return "the LLVM module of the accelerator " + quote(device.description.name);
}

template <typename Printable>
std::string text_of(const Printable& item) {
  std::string text;
  llvm::raw_string_ostream(text) << item;
  return text;
}

std::unique_ptr<llvm::Module> parse_bodies(const llvm::Module& kernel, const Device& device) {
  llvm::SMDiagnostic fault;
  auto bodies = llvm::parseIR(llvm::MemoryBufferRef(device.description.llvm, "bodies"), fault, kernel.getContext());
  if (!bodies) {
    throw error("line {}: {}", fault.getLineNo(), fault.getMessage().str())
        .at(place_of(device))
        .note(fault.getLineContents().str());
  }
  bodies->setTargetTriple(kernel.getTargetTriple());
  bodies->setDataLayout(kernel.getDataLayout());
  // Flags that clang adds would conflict with Halide's, and the kernel's are the ones that count.
  if (llvm::NamedMDNode* flags = bodies->getModuleFlagsMetadata()) flags->eraseFromParent();
  for (llvm::GlobalValue& value : bodies->global_values()) {
    if (!value.isDeclaration()) value.setName(std::string(kBodyPrefix) + value.getName().str());
  }
  return bodies;
}

/// Gives `call`, which the kernel declares, a body that calls the description's and reports a fault.
void define_call(llvm::Function& call, const Device& device) {
  llvm::Module& module = *call.getParent();
  const std::string name = call.getName().drop_front(kCallPrefix.size()).str();
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(module.getContext(), "", &call));
  ir.SetInsertPoint(ir.CreateRet(ir.getInt32(0)));
  llvm::Function* body = module.getFunction(std::string(kBodyPrefix) + name);
  const Instruction* intrinsic = device.instruction(name);
  if (body == nullptr && intrinsic == nullptr) return;

  unsigned next = 1;
  std::vector<llvm::Value*> arguments{call.getArg(next++)};
  for (size_t i = 0; intrinsic != nullptr && i < intrinsic->operands.size(); ++i) {
    if (intrinsic->operands[i].memory.empty()) {
      arguments.push_back(ir.CreatePtrAdd(call.getArg(next), call.getArg(next + 1)));
      next += 2;
    }
    arguments.push_back(call.getArg(next++));
  }
  std::vector<llvm::Type*> types;
  types.reserve(arguments.size());
  for (const llvm::Value* argument : arguments) types.push_back(argument->getType());
  llvm::FunctionType* wanted = llvm::FunctionType::get(ir.getPtrTy(), types, false);
  if (body == nullptr || body->getFunctionType() != wanted) {
    throw error("@{} must be defined with the type {}, but {}", name, text_of(*wanted),
                body == nullptr ? "is missing" : "has " + text_of(*body->getFunctionType()))
        .at(place_of(device));
  }
  llvm::Value* message = ir.CreateCall(body, arguments);
  ir.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(ir.CreateIsNotNull(message), ir.GetInsertPoint(), true));
  ir.CreateCall(module.getOrInsertFunction(kFaultFunction, ir.getInt32Ty(), ir.getPtrTy(), ir.getPtrTy()),
                {call.getArg(0), message});
}

void inline_everywhere(llvm::Function& callee, std::set<llvm::Function*>& callers) {
  for (llvm::User* user : llvm::to_vector(callee.users())) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(user);
    if (call == nullptr || call->getFunction() == &callee) continue;
    callers.insert(call->getFunction());
    llvm::InlineFunctionInfo unused;
    llvm::InlineFunction(*call, unused);
  }
}

/// After inlining, turns tile numbers into the literals that instructions need, and drops checks that cannot fail.
void fold_constants(llvm::Function& function) {
  for (llvm::BasicBlock& block : function) {
    llvm::SimplifyInstructionsInBlock(&block);
    llvm::ConstantFoldTerminator(&block);
  }
  llvm::removeUnreachableBlocks(function);
}

}  // namespace

void link_bodies(llvm::Module& module, const Target& target) {
  std::vector<llvm::Function*> calls;
  for (llvm::Function& function : module) {
    if (function.getName().starts_with(kCallPrefix)) calls.push_back(&function);
  }
  if (calls.empty()) return;
  const Device& device = *find_device(target.accelerator);
  ensure(!llvm::Linker::linkModules(module, parse_bodies(module, device)), "cannot link an accelerator's bodies");
  for (llvm::Function* call : calls) define_call(*call, device);

  std::set<llvm::Function*> callers;
  for (llvm::Function& function : module) {
    if (!function.getName().starts_with(kBodyPrefix)) continue;
    // The target decides these, whatever the bodies were compiled for.
    for (const char* key : {"target-cpu", "tune-cpu", "target-features"}) function.removeFnAttr(key);
    function.removeFnAttr(llvm::Attribute::StackProtectStrong);
    if (function.hasFnAttribute(llvm::Attribute::AlwaysInline)) inline_everywhere(function, callers);
  }
  for (llvm::Function* call : calls) inline_everywhere(*call, callers);
  for (llvm::Function* caller : callers) fold_constants(*caller);

  for (llvm::GlobalObject& object : module.global_objects()) {
    if (!object.getName().starts_with(kBodyPrefix) && !object.getName().starts_with(kCallPrefix)) continue;
    object.setLinkage(llvm::GlobalValue::InternalLinkage);
    object.setComdat(nullptr);
  }
  for (bool erased = true; std::exchange(erased, false);) {
    for (llvm::Function& function : llvm::make_early_inc_range(module)) {
      if (!function.hasLocalLinkage() || !function.use_empty()) continue;
      function.eraseFromParent();
      erased = true;
    }
  }
  std::string faults;
  if (llvm::raw_string_ostream stream(faults); llvm::verifyModule(module, &stream)) {
    throw error("LLVM refuses the bodies: {}", faults.substr(0, faults.find('\n')))
        .at(place_of(device))
        .help("a body that uses an address as an immediate needs `alwaysinline`, and its memory constant_addresses");
  }
}

}  // namespace kiln::accel
