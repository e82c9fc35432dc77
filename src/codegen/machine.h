#pragma once

#include <llvm/Target/TargetMachine.h>

#include <memory>
#include <string>

#include "runtime/cpu_features.h"
#include "target/target.h"

namespace kiln {

/// LLVM's code generator for position-independent code on `target`. Any thread may ask for one.
std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, llvm::CodeGenOptLevel effort);

/// The same for code that any CPU of the target's architecture can run.
std::unique_ptr<llvm::TargetMachine> make_baseline_machine(const Target& target, llvm::CodeGenOptLevel effort);

/// For GPUs of compute capability `sm` or later, in the oldest version of PTX that has it, which old drivers can load.
std::unique_ptr<llvm::TargetMachine> make_ptx_machine(int sm);

/// What a library checks before it runs code made for `target`. make_machine uses no instructions beyond these.
runtime::CpuFeatures required_features(const Target& target);

/// The bytes of an object file with the module's code.
void set_machine(llvm::Module& module, const llvm::TargetMachine& machine);

std::string emit_object(llvm::TargetMachine& machine, llvm::Module& module);
std::string emit_assembly(llvm::TargetMachine& machine, llvm::Module& module);

}  // namespace kiln
