#pragma once

#include <dlfcn.h>

namespace kiln::runtime {

/// Looks up the functions of a driver. A driver is never unloaded, since its threads and exit handlers outlive its use.
struct SymbolFinder {
  void* library;
  /// The name of one that it lacks, or null.
  const char* missing = nullptr;

  template <typename Function>
  void find(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  }
};

}  // namespace kiln::runtime
