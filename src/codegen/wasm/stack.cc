#include "codegen/wasm/stack.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

#include "runtime/os/web.h"
#include "schedule/check.h"
#include "support/diagnostic.h"

namespace kiln {

void check_stack_fits(const llvm::Module& kernel) {
  // The rest is for the runtime, and for tiles whose sizes vary, which a schedule's checks hold to kMostStackBytes.
  constexpr int64_t kMostBytes = runtime::os::kWebStackBytes * 3 / 4;
  static_assert(kMostStackBytes <= runtime::os::kWebStackBytes / 16);
  int64_t bytes = 0;
  for (const llvm::Function& function : kernel) {
    for (const llvm::Instruction& instruction : llvm::instructions(function)) {
      const auto* temporary = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
      if (temporary == nullptr) continue;
      if (const auto size = temporary->getAllocationSize(kernel.getDataLayout()))
        bytes += static_cast<int64_t>(llvm::alignTo(size->getFixedValue(), 64));
    }
  }
  if (bytes <= kMostBytes) return;
  throw error("a kernel keeps {} bytes on the stack, and wasm32 has room for {}", with_separators(bytes),
              with_separators(kMostBytes))
      .help("give its schedule fewer or smaller tiles, or store them in the heap");
}

}  // namespace kiln
