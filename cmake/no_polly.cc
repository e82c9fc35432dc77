// See static_llvm.cmake.
#include <llvm/Plugins/PassPlugin.h>

[[gnu::visibility("hidden")]] llvm::PassPluginLibraryInfo getPollyPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "none", "0", [](llvm::PassBuilder&) {}};
}
