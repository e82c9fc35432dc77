#pragma once

#include <llvm/Target/TargetMachine.h>

#include <memory>
#include <string>

namespace kiln {

/// LLVM's code generator for position-independent code on `cpu`. Any thread may ask for one.
std::unique_ptr<llvm::TargetMachine> make_machine(const llvm::Triple& triple, const std::string& cpu,
                                                  llvm::CodeGenOptLevel effort);

/// The bytes of an object file with the module's code.
std::string emit_object(llvm::TargetMachine& machine, llvm::Module& module);

}  // namespace kiln
