#pragma once
// kMathFunctions for NVIDIA's GPUs. They come from libclc, since NVIDIA's own are part of its toolkit.

#include <llvm/IR/IRBuilder.h>

#include <string_view>

namespace kiln::gpu {

llvm::Value* call_math(llvm::IRBuilder<>& ir, std::string_view name, llvm::ArrayRef<llvm::Value*> arguments);

/// Defines the functions that call_math has declared.
void link_math(llvm::Module& module);

}  // namespace kiln::gpu
