// Stands for the parts of LLVM that lld refers to for link-time optimisation, which the compiler never does.
#include <llvm/Plugins/PassPlugin.h>

#pragma GCC visibility push(hidden)

llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "none", "0", [](llvm::PassBuilder&) {}};
}

#define KILN_LEAVE_OUT(name)                            \
  extern "C" void LLVMInitialize##name##Target() {}     \
  extern "C" void LLVMInitialize##name##TargetInfo() {} \
  extern "C" void LLVMInitialize##name##TargetMC() {}   \
  extern "C" void LLVMInitialize##name##AsmPrinter() {} \
  extern "C" void LLVMInitialize##name##AsmParser() {}
#include "left_out_targets.inc"

#pragma GCC visibility pop
