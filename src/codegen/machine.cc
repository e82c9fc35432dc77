#include "codegen/machine.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

#include "ir/diagnostic.h"

namespace kiln {

std::unique_ptr<llvm::TargetMachine> make_machine(const llvm::Triple& triple, const std::string& cpu,
                                                  llvm::CodeGenOptLevel effort) {
  static std::once_flag initialised;
  std::call_once(initialised, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  ensure(backend != nullptr, problem);
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(triple, cpu, "", {}, llvm::Reloc::PIC_, llvm::CodeModel::Small, effort));
}

std::string emit_object(llvm::TargetMachine& machine, llvm::Module& module) {
  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  const bool refused = machine.addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile);
  ensure(!refused, "LLVM cannot write object files for the target");
  passes.run(module);
  return std::string(object);
}

}  // namespace kiln
