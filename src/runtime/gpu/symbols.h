#pragma once

#include <dlfcn.h>

namespace kiln::runtime {

/// Looks up the functions of a driver. A driver is never unloaded, since its threads and exit handlers outlive its use.
struct SymbolFinder {
  void* library;
  /// The name of one that it lacks, or null.
  const char* missing = nullptr;

  /// If the driver lacks it, one that `function` already holds will do.
  template <typename Function>
  void find(Function& function, const char* name) {
    if (void* const found = dlsym(library, name)) function = reinterpret_cast<Function>(found);
    if (function == nullptr) missing = name;
  }
};

}  // namespace kiln::runtime
